/* The steps for a column of sparse rows. */
#include "base/by_size.h"
#include "base/copy.h"
#include "fields/gather.h"

enum {
    LINE = 64,
    TILE = 64 * LINE, /* so small that one is made while the last is on its way to memory */
};

static hr_status find_entries(const hr_step *step, const hr_run *run, int64_t i,
                              hr_entries *entries, hr_error *err) {
    const hr_arrow_type *pair = step->from->children;
    *entries = (hr_entries){.index_type = pair->children[0].element,
                            .value_type = pair->children[1].element};
    if (run->kind != HR_DATA_RUN) return HR_OK;
    hr_range range = hr_array_range(step->from, run->array, run->start + i);
    if (range.count == 0) return HR_OK;
    const hr_array *pairs = run->array->children[0];
    hr_array *const *members = pairs->children;
    bool has_nulls = hr_array_has_nulls(pair, pairs) ||
                     hr_array_has_nulls(&pair->children[0], members[0]) ||
                     hr_array_has_nulls(&pair->children[1], members[1]);
    for (int64_t k = range.start; has_nulls && k < range.start + range.count; k++)
        if (hr_array_is_null(pair, pairs, k) ||
            hr_array_is_null(&pair->children[0], members[0], pairs->offset + k) ||
            hr_array_is_null(&pair->children[1], members[1], pairs->offset + k))
            return hr_fail(err, HR_DATA, "one of its entries is null");
    entries->indices = hr_array_at(&pair->children[0], members[0], 1, pairs->offset + range.start);
    entries->values = hr_array_at(&pair->children[1], members[1], 1, pairs->offset + range.start);
    entries->count = (size_t)range.count;
    return HR_OK;
}

static hr_status finish_row(hr_gatherer *self, const hr_step *step, const hr_run *run, int64_t i,
                            hr_sparse_row *row, hr_error *err) {
    hr_entries entries;
    hr_status status = find_entries(step, run, i, &entries, err);
    if (status == HR_OK)
        status = hr_sparse_row_finish(&step->sparse, entries, &self->sparse, row, err);
    return status == HR_OK ? HR_OK : hr_gather_blame(self, step, run, status);
}

/* What is left to fetch of a row that will soon be needed. */
typedef struct lookahead {
    hr_value parts[2];
} lookahead;

static lookahead look_ahead(const hr_step *step, const hr_runs *runs, const hr_run *run) {
    hr_entries next;
    if (run + 1 == hr_runs_end(runs) || find_entries(step, run + 1, 0, &next, NULL) != HR_OK)
        return (lookahead){0};
    return (lookahead){{{next.indices, next.count * hr_types[next.index_type].size},
                        {next.values, next.count * hr_types[next.value_type].size}}};
}

HR_ALWAYS_INLINE void fetch_some(hr_value *part, size_t size) {
    for (; size >= LINE && part->size >= LINE; size -= LINE, part->size -= LINE, part->data += LINE)
        __builtin_prefetch(part->data, 0, 2);
}

/* A dense row is nearly all zeros. Each tile of it is made in the cache and then drained, so that
 * the batch's memory is written once and never read. Meanwhile the next row is fetched. */
HR_ALWAYS_INLINE void write_dense(char *to, hr_sparse_row row, size_t width, hr_drain_fn *drain,
                                  lookahead next, size_t size) {
    _Alignas(LINE) char tile[TILE] = {0};
    size_t tiles = width * size / TILE + 1;
    size_t shares[] = {next.parts[0].size / tiles + LINE, next.parts[1].size / tiles + LINE};
    size_t entry = 0;
    for (size_t first = 0, count; first < width; first += count) {
        count = (TILE - (uintptr_t)(to + first * size) % LINE) / size; /* to a line's end */
        if (count > width - first) count = width - first;
        for (; entry < row.count && (size_t)row.indices[entry] < first + count; entry++)
            memcpy(tile + ((size_t)row.indices[entry] - first) * size, row.values + entry * size,
                   size);
        fetch_some(&next.parts[0], shares[0]);
        fetch_some(&next.parts[1], shares[1]);
        drain(to + first * size, tile, count * size);
    }
}

hr_status hr_gather_dense(hr_gatherer *self, const hr_step *step, const hr_runs *runs,
                          hr_error *err) {
    size_t width = (size_t)step->sparse.width;
    size_t size = hr_types[step->sparse.type].size;
    size_t total;
    if (__builtin_mul_overflow((size_t)runs->total, width * size, &total))
        return hr_fail_memory(err, "a batch");
    void *memory;
    self->nodes[step->field + 1] = (hr_node){.length = (int64_t)(total / size)};
    HR_TRY(hr_gather_buffer(self, step->field + 1, 1, total, &memory, err));
    hr_drain_fn *drain = hr_drainer(total);
    char *to = memory;
    for (const hr_run *run = hr_runs_begin(runs); run != hr_runs_end(runs); run++) {
        hr_runs_prefetch(runs, run, step->from);
        for (int64_t i = 0; i < run->count; i++, to += width * size) {
            hr_sparse_row row;
            HR_TRY(finish_row(self, step, run, i, &row, err));
            HR_BY_SIZE(size, write_dense, to, row, width, drain, look_ahead(step, runs, run));
        }
    }
    return HR_OK;
}

/* The fields that follow the list's own. */
enum {
    PAIRS = 1,
    INDICES,
    VALUES,
};

static hr_status make_room(hr_gatherer *self, const hr_step *step, const hr_runs *runs,
                           hr_error *err) {
    size_t count = 0;
    for (const hr_run *run = hr_runs_begin(runs); run != hr_runs_end(runs); run++)
        for (int64_t i = 0; run->kind == HR_DATA_RUN && i < run->count; i++)
            if ((count += (size_t)hr_array_range(step->from, run->array, run->start + i).count) >
                SIZE_MAX / 16)
                return hr_fail_memory(err, "a batch");
    for (size_t part = PAIRS; part <= VALUES; part++)
        self->nodes[step->field + part] = (hr_node){0};
    void *memory;
    size_t size = (size_t)(runs->total + 1) * sizeof(int64_t);
    HR_TRY(hr_gather_buffer(self, step->field, 1, size, &memory, err));
    HR_TRY(hr_gather_buffer(self, step->field + INDICES, 1, count * sizeof(int32_t), &memory, err));
    size = count * hr_types[step->sparse.type].size;
    return hr_gather_buffer(self, step->field + VALUES, 1, size, &memory, err);
}

hr_status hr_gather_sparse(hr_gatherer *self, const hr_step *step, const hr_runs *runs,
                           hr_error *err) {
    HR_TRY(make_room(self, step, runs, err));
    hr_node *nodes = &self->nodes[step->field];
    int64_t *offset = hr_writer_memory(self->writer, nodes->buffers[1]);
    int32_t *indices = hr_writer_memory(self->writer, nodes[INDICES].buffers[1]);
    char *values = hr_writer_memory(self->writer, nodes[VALUES].buffers[1]);
    size_t size = hr_types[step->sparse.type].size;
    *offset = 0;
    for (const hr_run *run = hr_runs_begin(runs); run != hr_runs_end(runs); run++) {
        for (int64_t i = 0; i < run->count; i++, offset++) {
            hr_sparse_row row;
            HR_TRY(finish_row(self, step, run, i, &row, err));
            offset[1] = *offset + (int64_t)row.count;
            if (row.count == 0) continue;
            memcpy(indices + *offset, row.indices, row.count * sizeof *indices);
            memcpy(values + (size_t)*offset * size, row.values, row.count * size);
        }
    }
    for (size_t part = PAIRS; part <= VALUES; part++) nodes[part].length = *offset;
    return HR_OK;
}
