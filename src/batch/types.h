/* The properties of each hr_type. */
#ifndef HR_BATCH_TYPES_H
#define HR_BATCH_TYPES_H

#include <headrace/source.h>

#include <stdbool.h>

enum {
    HR_N_TYPES = HR_BFLOAT16 + 1,
};

typedef struct hr_type_info {
    const char *name;
    const char *format; /* Arrow's */
    size_t size;        /* in memory; 0 if it varies */
    char kind;          /* as NumPy's: i, u, f, b, or S for bytes and text */
} hr_type_info;

extern const hr_type_info hr_types[HR_N_TYPES];

#endif
