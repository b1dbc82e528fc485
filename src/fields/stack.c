/* Several columns of numbers as the rows of one matrix.
 *
 * In a shuffled batch each value misses the cache, so the work is arranged for many misses to be
 * under way at once: a tile of rows is grouped by chunk, and one short loop copies a column's
 * values while it prefetches those of the next. */
#include "base/by_size.h"
#include "fields/convert.h"
#include "fields/gather.h"

#include <stdlib.h>

enum {
    TILE = 256,
    MOST_SIZE = 8, /* of a number */
};

typedef struct tile_row {
    const hr_run *run;
    char *to; /* its row of the matrix */
} tile_row;

/* The rows of a tile that are in one chunk. */
typedef struct group {
    const hr_array *chunk;
    size_t first;
    size_t end;
} group;

typedef struct tile {
    size_t count;
    size_t n_groups;
    tile_row rows[TILE];
    int64_t indices[TILE]; /* in the columns of the rows' chunks */
    group groups[TILE];
} tile;

static int compare_chunks(const void *a, const void *b) {
    const hr_run *first = ((const tile_row *)a)->run;
    const hr_run *second = ((const tile_row *)b)->run;
    if (first->array == second->array) return first->position - second->position;
    return (uintptr_t)first->array < (uintptr_t)second->array ? -1 : 1;
}

static void group_by_chunk(tile *self) {
    size_t same = 1;
    while (same < self->count && self->rows[same].run->array == self->rows[0].run->array) same++;
    if (same < self->count) qsort(self->rows, self->count, sizeof *self->rows, compare_chunks);
    self->n_groups = 0;
    for (size_t i = 0; i < self->count; i++) {
        const hr_run *run = self->rows[i].run;
        self->indices[i] = run->array->offset + run->start;
        if (i == 0 || run->array != self->rows[i - 1].run->array)
            self->groups[self->n_groups++] = (group){run->array, i, i};
        self->groups[self->n_groups - 1].end++;
    }
}

HR_ALWAYS_INLINE void read_numbers(const tile *self, const hr_step *column, const hr_step *next,
                                   char *to, size_t size) {
    int64_t next_size = next->from->width;
    for (const group *each = self->groups; each < self->groups + self->n_groups; each++) {
        const char *from = hr_array_at(column->from, each->chunk->children[column->member], 1, 0);
        const char *ahead = hr_array_at(next->from, each->chunk->children[next->member], 1, 0);
        for (size_t i = each->first, end = each->end; i < end; i++) {
            int64_t index = self->indices[i];
            __builtin_prefetch(ahead + index * next_size);
            memcpy(to + i * size, from + (size_t)index * size, size);
        }
    }
}

static void read_bools(const tile *self, const hr_step *column, char *to) {
    for (const group *each = self->groups; each < self->groups + self->n_groups; each++) {
        const hr_array *array = each->chunk->children[column->member];
        for (size_t i = each->first; i < each->end; i++)
            to[i] = (char)hr_bit(array->buffers[1], array->offset + self->indices[i]);
    }
}

/* Lists the rows in which the column is null, and returns how many there are. */
static size_t find_nulls(const tile *self, const hr_step *column, uint16_t *nulls) {
    size_t count = 0;
    for (const group *each = self->groups; each < self->groups + self->n_groups; each++) {
        const hr_array *array = each->chunk->children[column->member];
        if (!hr_array_has_nulls(column->from, array)) continue;
        for (size_t i = each->first; i < each->end; i++) {
            nulls[count] = (uint16_t)i;
            count += !hr_bit(array->buffers[0], array->offset + self->indices[i]);
        }
    }
    return count;
}

HR_ALWAYS_INLINE void write_numbers(const tile *self, size_t place, const char *from, size_t size) {
    for (size_t i = 0, count = self->count; i < count; i++)
        memcpy(self->rows[i].to + place * size, from + i * size, size);
}

/* False if the column must be copied value by value: for its type, or to find a bad row. */
static bool copy_column(const tile *self, const hr_step *stack, size_t place) {
    const hr_step *column = &stack->children[place];
    const hr_step *next = column;
    if (place + 1 < stack->n_children && column[1].from->layout == HR_NUMBERS) next++;
    hr_type stored = column->from->element;
    size_t stored_size = hr_types[stored].size;
    size_t size = hr_types[column->to].size;
    char values[TILE * MOST_SIZE];
    if (column->from->layout == HR_NUMBERS)
        HR_BY_SIZE(stored_size, read_numbers, self, column, next, values);
    else if (column->from->layout == HR_BITS)
        read_bools(self, column, values);
    else
        return false;

    uint16_t nulls[TILE];
    size_t n_nulls = find_nulls(self, column, nulls);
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
static hr_status copy_value(hr_gatherer *self, const hr_step *stack, size_t place, tile_row row,
                            hr_error *err) {
    const hr_step *column = &stack->children[place];
    hr_run value = *row.run;
    if (value.kind == HR_DATA_RUN) {
        value.start += value.array->offset;
        value.array = value.array->children[column->member];
        if (hr_array_is_null(column->from, value.array, value.start)) value.kind = HR_NULL_RUN;
    }
    hr_status status =
        hr_write_numbers(column, &value, row.to + place * hr_types[column->to].size, err);
    if (status == HR_OK) return HR_OK;
    hr_gather_blame(self, column, &value, status);
    return self->writer->may_skip ? hr_gather_skip(self, err) : status;
}

static hr_status copy_tile(hr_gatherer *self, const hr_step *stack, tile *rows, hr_error *err) {
    group_by_chunk(rows);
    for (size_t place = 0; place < stack->n_children; place++) {
        if (copy_column(rows, stack, place)) continue;
        for (size_t i = 0; i < rows->count; i++)
            HR_TRY(copy_value(self, stack, place, rows->rows[i], err));
    }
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
    rows.count = 0;
    char *to = memory;
    for (const hr_run *run = hr_runs_begin(runs); run != hr_runs_end(runs); run++, to += row_size) {
        tile_row row = {run, to};
        if (run->kind == HR_DATA_RUN) rows.rows[rows.count++] = row;
        for (size_t place = 0; run->kind != HR_DATA_RUN && place < step->n_children; place++)
            HR_TRY(copy_value(self, step, place, row, err));
        if (rows.count < TILE) continue;
        HR_TRY(copy_tile(self, step, &rows, err));
        rows.count = 0;
    }
    if (rows.count) HR_TRY(copy_tile(self, step, &rows, err));
    return step->to == HR_BOOL ? hr_gather_bits(self, field, err) : HR_OK;
}
