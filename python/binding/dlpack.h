/* The parts of DLPack 1 that we use, declared from its specification. */
#ifndef HR_BINDING_DLPACK_H
#define HR_BINDING_DLPACK_H

#include <stdint.h>

enum {
    DL_MAJOR_VERSION = 1,
    DL_CPU = 1,
};

enum {
    DL_INT = 0,
    DL_UINT = 1,
    DL_FLOAT = 2,
    DL_BFLOAT = 4,
    DL_COMPLEX = 5,
    DL_BOOL = 6,
};

typedef struct dl_type {
    uint8_t code;
    uint8_t bits;
    uint16_t lanes;
} dl_type;

typedef struct dl_tensor {
    void *data;
    int32_t device_type;
    int32_t device_id;
    int32_t ndim;
    dl_type type;
    int64_t *shape;
    int64_t *strides; /* in elements; NULL for row-major */
    uint64_t byte_offset;
} dl_tensor;

/* What a capsule named "dltensor" holds. */
typedef struct dl_managed {
    dl_tensor tensor;
    void *context;
    void (*deleter)(struct dl_managed *self);
} dl_managed;

typedef struct dl_versioned {
    uint32_t major;
    uint32_t minor;
    void *context;
    void (*deleter)(struct dl_versioned *self);
    uint64_t flags;
    dl_tensor tensor;
} dl_versioned;

/* What a tensor type's __dlpack_c_exchange_api__ holds. The functions return 0 on success. */
typedef struct dl_exchange {
    uint32_t major;
    uint32_t minor;
    void *older;
    void (*allocate)(void);
    void (*export_managed)(void);
    int (*import_managed)(dl_versioned *taken, void **object);
    int (*describe)(void *object, dl_tensor *out); /* may be NULL */
} dl_exchange;

#endif
