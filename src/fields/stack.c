/* Several columns of numbers as the rows of one matrix.
 *
 * In a shuffled batch each value misses the cache, so the work is arranged for many misses to be
 * under way at once. It goes by tiles of rows, and column by column: one loop without branches
 * copies a column's values while it prefetches those of the next. */
#include "base/by_size.h"
#include "base/random.h"
#include "fields/convert.h"
#include "fields/gather.h"

#include <math.h>

enum {
    TILE = 256,
    SLOTS = 2 * TILE,
    MOST_SIZE = 8, /* of a number */
};

typedef struct tile {
    size_t count;
    const hr_run *runs[TILE];
    char *to[TILE];          /* their rows of the matrix */
    int64_t indices[TILE];   /* in their chunks' columns */
    uint16_t chunk_of[TILE]; /* among the following */
    size_t n_chunks;
    const hr_array *chunks[TILE];
    uint16_t slots[SLOTS]; /* a hash table of 1 + each chunk's place */
} tile;

/* Where one column lies in each of a tile's chunks. */
typedef struct column_view {
    const char *starts[TILE];
    int64_t size; /* of a value; 0 unless they are numbers */
    bool has_nulls;
} column_view;

static void clear(tile *self) {
    self->count = self->n_chunks = 0;
    memset(self->slots, 0, sizeof self->slots);
}

static void add_row(tile *self, const hr_run *run, char *to) {
    size_t slot = hr_mix((uintptr_t)run->array) % SLOTS;
    while (self->slots[slot] && self->chunks[self->slots[slot] - 1] != run->array)
        slot = (slot + 1) % SLOTS;
    if (!self->slots[slot]) {
        self->chunks[self->n_chunks++] = run->array;
        self->slots[slot] = (uint16_t)self->n_chunks;
    }
    size_t i = self->count++;
    self->runs[i] = run;
    self->to[i] = to;
    self->indices[i] = run->array->offset + run->start;
    self->chunk_of[i] = self->slots[slot] - 1;
}

static void find_column(const tile *self, const hr_step *column, column_view *view) {
    const hr_arrow_type *type = column->from;
    bool has_numbers = type->layout == HR_NUMBERS;
    bool has_nulls = false;
    for (size_t k = 0; k < self->n_chunks; k++) {
        const hr_array *array = self->chunks[k]->children[column->member];
        view->starts[k] = has_numbers ? hr_array_at(type, array, 1, 0) : "";
        has_nulls |= hr_array_has_nulls(type, array);
    }
    view->size = has_numbers ? type->width : 0;
    view->has_nulls = has_nulls;
}

/* Where a row's value lies. Its value in the next column is prefetched. */
HR_ALWAYS_INLINE const char *fetch(const tile *self, const column_view *view,
                                   const column_view *next, size_t row, size_t size) {
    size_t chunk = self->chunk_of[row];
    int64_t index = self->indices[row];
    __builtin_prefetch(next->starts[chunk] + index * next->size);
    return view->starts[chunk] + (size_t)index * size;
}

/* The usual case, float32 from float32 or float64, in one loop: the stores then take no time of
 * their own, for the loop is waiting for memory. False if a value needs a fill or a check. */
HR_ALWAYS_INLINE bool copy_floats(const tile *self, const column_view *view,
                                  const column_view *next, size_t place, bool fills, size_t size) {
    bool is_done = true;
    for (size_t i = 0, count = self->count; i < count; i++) {
        float value;
        double wide;
        memcpy(size == sizeof wide ? (void *)&wide : &value, fetch(self, view, next, i, size),
               size);
        if (size == sizeof wide) value = (float)wide;
        is_done &= !(fabsf(value) == INFINITY) & !(fills & (isnan(value) != 0));
        memcpy(self->to[i] + place * sizeof value, &value, sizeof value);
    }
    return is_done;
}

HR_ALWAYS_INLINE void read_numbers(const tile *self, const column_view *view,
                                   const column_view *next, char *to, size_t size) {
    for (size_t i = 0, count = self->count; i < count; i++)
        memcpy(to + i * size, fetch(self, view, next, i, size), size);
}

static void read_bools(const tile *self, const hr_step *column, char *to) {
    for (size_t i = 0; i < self->count; i++) {
        const hr_array *array = self->runs[i]->array->children[column->member];
        to[i] = (char)hr_bit(array->buffers[1], array->offset + self->indices[i]);
    }
}

/* Lists the rows in which the column is null, and returns how many there are. */
static size_t find_nulls(const tile *self, const hr_step *column, uint16_t *nulls) {
    size_t count = 0;
    for (size_t i = 0; i < self->count; i++) {
        const hr_array *array = self->runs[i]->array->children[column->member];
        nulls[count] = (uint16_t)i;
        count += hr_array_is_null(column->from, array, self->indices[i]);
    }
    return count;
}

HR_ALWAYS_INLINE void write_numbers(const tile *self, size_t place, const char *from, size_t size) {
    for (size_t i = 0, count = self->count; i < count; i++)
        memcpy(self->to[i] + place * size, from + i * size, size);
}

/* False if the column must be copied value by value: for its type, or to find a bad row. */
static bool copy_column(const tile *self, const hr_step *column, size_t place,
                        const column_view *view, const column_view *next) {
    hr_type stored = column->from->element;
    size_t stored_size = hr_types[stored].size;
    size_t size = hr_types[column->to].size;
    if (column->to == HR_FLOAT32 && column->from->layout == HR_NUMBERS && !view->has_nulls) {
        bool fills = column->fills_nan;
        if (stored == HR_FLOAT32 && copy_floats(self, view, next, place, fills, 4)) return true;
        if (stored == HR_FLOAT64 && copy_floats(self, view, next, place, fills, 8)) return true;
    }
    char values[TILE * MOST_SIZE];
    if (column->from->layout == HR_NUMBERS)
        HR_BY_SIZE(stored_size, read_numbers, self, view, next, values);
    else if (column->from->layout == HR_BITS)
        read_bools(self, column, values);
    else
        return false;

    uint16_t nulls[TILE] = {0};
    size_t n_nulls = view->has_nulls ? find_nulls(self, column, nulls) : 0;
    if (n_nulls && !column->has_fill) return false;
    /* What lies beneath a null may not fit. */
    for (size_t i = 0; i < n_nulls; i++) memset(values + nulls[i] * stored_size, 0, stored_size);
    char converted[TILE * MOST_SIZE];
    if (!hr_convert_filling(converted, column->to, values, stored, self->count,
                            column->fills_nan ? column->fill : NULL))
        return false;
    for (size_t i = 0; i < n_nulls; i++) memcpy(converted + nulls[i] * size, column->fill, size);
    HR_BY_SIZE(size, write_numbers, self, place, converted);
    return true;
}

/* A bad row that may be skipped leaves a gap, so that one pass finds all of them. */
static hr_status copy_value(hr_gatherer *self, const hr_step *stack, size_t place,
                            const hr_run *run, char *row, hr_error *err) {
    const hr_step *column = &stack->children[place];
    hr_run value = *run;
    if (value.kind == HR_DATA_RUN) {
        value.start += value.array->offset;
        value.array = value.array->children[column->member];
        if (hr_array_is_null(column->from, value.array, value.start)) value.kind = HR_NULL_RUN;
    }
    hr_status status =
        hr_write_numbers(column, &value, row + place * hr_types[column->to].size, err);
    if (status == HR_OK) return HR_OK;
    hr_gather_blame(self, column, &value, status);
    return self->writer->may_skip ? hr_gather_skip(self, err) : status;
}

static hr_status copy_tile(hr_gatherer *self, const hr_step *stack, tile *rows, hr_error *err) {
    column_view views[2];
    find_column(rows, stack->children, &views[0]);
    for (size_t place = 0; place < stack->n_children; place++) {
        const hr_step *column = &stack->children[place];
        column_view *next = &views[(place + 1) % 2];
        find_column(rows, place + 1 < stack->n_children ? column + 1 : column, next);
        if (copy_column(rows, column, place, &views[place % 2], next)) continue;
        for (size_t i = 0; i < rows->count; i++)
            HR_TRY(copy_value(self, stack, place, rows->runs[i], rows->to[i], err));
    }
    clear(rows);
    return HR_OK;
}

hr_status hr_gather_stack(hr_gatherer *self, const hr_step *step, const hr_runs *runs,
                          hr_error *err) {
    size_t field = step->field + 1;
    size_t row_size = step->n_children * hr_types[step->to].size;
    self->nodes[field] = (hr_node){.length = runs->total * (int64_t)step->n_children};
    void *memory;
    HR_TRY(hr_gather_buffer(self, field, step->to == HR_BOOL ? 2 : 1,
                            (size_t)runs->total * row_size, &memory, err));
    tile rows;
    clear(&rows);
    char *to = memory;
    for (const hr_run *run = hr_runs_begin(runs); run != hr_runs_end(runs); run++, to += row_size) {
        if (run->kind == HR_DATA_RUN) add_row(&rows, run, to);
        for (size_t place = 0; run->kind != HR_DATA_RUN && place < step->n_children; place++)
            HR_TRY(copy_value(self, step, place, run, to, err));
        if (rows.count == TILE) HR_TRY(copy_tile(self, step, &rows, err));
    }
    if (rows.count) HR_TRY(copy_tile(self, step, &rows, err));
    return step->to == HR_BOOL ? hr_gather_bits(self, field, err) : HR_OK;
}
