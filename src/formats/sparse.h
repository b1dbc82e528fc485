/* Building sparse rows from a matrix of any layout. */
#ifndef HR_FORMATS_SPARSE_H
#define HR_FORMATS_SPARSE_H

#include <headrace/sparse.h>

#include "base/by_size.h"
#include "formats/index_map.h"

typedef struct hr_sparse {
    hr_selection selection;
    hr_index_map columns;
    hr_type index_type;
    hr_type value_type;
    size_t value_size;
    int64_t *offsets; /* zeros at first */
    int64_t room;     /* for entries */
    char *indices;
    char *values;
} hr_sparse;

/* Checks the selection against a matrix of that shape. hr_sparse_end must always follow. */
hr_status hr_sparse_begin(hr_sparse *sparse, const hr_selection *selection, int64_t rows,
                          int64_t columns, hr_type type, hr_error *err);

/* Makes room, once, for at most that many entries. */
hr_status hr_sparse_reserve(hr_sparse *sparse, int64_t entries, hr_error *err);

/* Sets one entry. With a constant `size`, this compiles to two stores. */
HR_ALWAYS_INLINE void hr_sparse_set(const hr_sparse *sparse, int64_t entry, int32_t index,
                                    const char *value, size_t size) {
    if (sparse->index_type == HR_UINT16)
        ((uint16_t *)sparse->indices)[entry] = (uint16_t)index;
    else
        ((int32_t *)sparse->indices)[entry] = index;
    memcpy(sparse->values + (size_t)entry * size, value, size);
}

/* Exports the rows if `status` is HR_OK, frees the rest, and returns the final status. */
hr_status hr_sparse_end(hr_sparse *sparse, hr_status status, struct ArrowArray *array,
                        struct ArrowSchema *schema, hr_error *err);

#endif
