#include "fields/merge.h"

#include "fields/pad.h"

#include <inttypes.h>
#include <stdlib.h>

/* A node that is being written. */
typedef struct target {
    size_t node;
    const hr_piece *begin;
    const hr_piece *end;
    int64_t length;
} target;

hr_status hr_merger_init(hr_merger *self, const hr_schema *schema, hr_error *err) {
    *self = (hr_merger){.schema = schema};
    self->gatherer.nodes = calloc(hr_schema_size(schema), sizeof *self->gatherer.nodes);
    self->pieces = calloc(hr_schema_size(schema), sizeof *self->pieces);
    return self->gatherer.nodes && self->pieces ? HR_OK : hr_fail_memory(err, "a worker's state");
}

void hr_merger_free(hr_merger *self) {
    for (size_t i = 0; self->pieces && i < hr_schema_size(self->schema); i++)
        hr_bytes_free(&self->pieces[i]);
    free(self->pieces);
    free(self->gatherer.nodes);
}

hr_status hr_pieces_add(hr_bytes *pieces, hr_piece piece, hr_error *err) {
    if (piece.count == 0) return HR_OK;
    hr_piece *last = pieces->size ? (hr_piece *)(pieces->data + pieces->size) - 1 : NULL;
    if (last && last->input == piece.input && last->padding == piece.padding &&
        last->start + last->count == piece.start) {
        last->count += piece.count;
        return HR_OK;
    }
    if (!(last = hr_bytes_extend(pieces, sizeof piece))) return hr_fail_memory(err, "a batch");
    *last = piece;
    return HR_OK;
}

static const hr_node *node_in(const hr_piece *piece, size_t node) {
    return &piece->input->nodes[piece->input->node_of[node]];
}

static const void *buffer_in(const hr_piece *piece, size_t node, int buffer) {
    return piece->input->memory + node_in(piece, node)->buffers[buffer];
}

static const int64_t *offsets_in(const hr_piece *piece, size_t node) {
    return (const int64_t *)buffer_in(piece, node, 1) + piece->start;
}

static bool may_have_nulls(const hr_piece *piece, size_t node) {
    return !piece->padding && node_in(piece, node)->null_count;
}

static hr_status merge_validity(hr_merger *self, const target *to, hr_error *err) {
    const hr_piece *piece = to->begin;
    while (piece != to->end && !may_have_nulls(piece, to->node)) piece++;
    if (piece == to->end) return HR_OK;
    void *bits;
    size_t size = (size_t)(to->length + 7) / 8;
    HR_TRY(hr_gather_buffer(&self->gatherer, to->node, 0, size, &bits, err));
    memset(bits, 0xff, size);
    int64_t at = 0;
    for (piece = to->begin; piece != to->end; at += piece++->count) {
        for (int64_t i = 0; may_have_nulls(piece, to->node) && i < piece->count; i++) {
            if (hr_bit(buffer_in(piece, to->node, 0), piece->start + i)) continue;
            ((uint8_t *)bits)[(at + i) / 8] &= (uint8_t)~(1 << (at + i) % 8);
            self->gatherer.nodes[to->node].null_count++;
        }
    }
    return HR_OK;
}

static hr_status merge_numbers(hr_merger *self, const target *to, hr_type type, hr_error *err) {
    size_t size = hr_types[type].size;
    char *numbers;
    HR_TRY(hr_gather_begin_numbers(&self->gatherer, to->node, type, to->length, &numbers, err));
    for (const hr_piece *piece = to->begin; piece != to->end; piece++) {
        const char *from = buffer_in(piece, to->node, type == HR_BOOL ? 2 : 1);
        if (piece->padding)
            hr_repeat(numbers, piece->padding, size, (size_t)piece->count);
        else
            memcpy(numbers, from + (size_t)piece->start * size, (size_t)piece->count * size);
        numbers += (size_t)piece->count * size;
    }
    return hr_gather_end_numbers(&self->gatherer, to->node, type, err);
}

/* Writes the offsets of lists or strings, and lists their elements. */
static hr_status merge_offsets(hr_merger *self, const target *to, int64_t *total, hr_error *err) {
    int64_t *offset;
    HR_TRY(hr_gather_offsets(&self->gatherer, to->node, to->length, &offset, err));
    for (const hr_piece *piece = to->begin; piece != to->end; piece++) {
        const int64_t *from = offsets_in(piece, to->node);
        for (int64_t i = 0; i < piece->count; i++, offset++)
            offset[1] = offset[0] + from[i + 1] - from[i];
        hr_piece elements = {piece->input, from[0], from[piece->count] - from[0], NULL};
        HR_TRY(hr_pieces_add(&self->pieces[to->node], elements, err));
    }
    *total = *offset;
    return HR_OK;
}

static hr_status merge_bytes(hr_merger *self, const target *to, hr_error *err) {
    int64_t total;
    void *memory;
    HR_TRY(merge_offsets(self, to, &total, err));
    HR_TRY(hr_gather_buffer(&self->gatherer, to->node, 2, (size_t)total, &memory, err));
    const hr_piece *piece = (const hr_piece *)self->pieces[to->node].data;
    for (int64_t at = 0; at < total; at += piece++->count)
        memcpy((char *)memory + at, (const char *)buffer_in(piece, to->node, 2) + piece->start,
               (size_t)piece->count);
    return HR_OK;
}

static hr_status list_fixed(hr_merger *self, const target *to, int64_t width, hr_error *err) {
    for (const hr_piece *piece = to->begin; piece != to->end; piece++) {
        hr_piece elements = {piece->input, piece->start * width, piece->count * width,
                             piece->padding};
        HR_TRY(hr_pieces_add(&self->pieces[to->node], elements, err));
    }
    return HR_OK;
}

static int64_t padded_width(const hr_piece *piece, size_t node) {
    return piece->padding ? 0 : ((const int64_t *)buffer_in(piece, node, 1))[1];
}

static hr_status widen(hr_bytes *elements, const hr_piece *piece, size_t node, int64_t width,
                       hr_error *err) {
    const hr_schema_node *described = &piece->input->schema_nodes[piece->input->node_of[node]];
    int64_t own_width = padded_width(piece, node);
    hr_piece own = {piece->input, piece->start * own_width, own_width, NULL};
    hr_piece rest = {piece->input, 0, width - own_width, described->padding};
    for (int64_t i = 0; i < piece->count; i++, own.start += own_width) {
        HR_TRY(hr_pieces_add(elements, described->pads_left ? rest : own, err));
        HR_TRY(hr_pieces_add(elements, described->pads_left ? own : rest, err));
    }
    return HR_OK;
}

static hr_status list_padded(hr_merger *self, const target *to, hr_error *err) {
    int64_t width = 0;
    for (const hr_piece *piece = to->begin; piece != to->end; piece++) {
        int64_t own = padded_width(piece, to->node);
        if (own && width && own != width && hr_schema_nodes(self->schema)[to->node].is_other_axis)
            return hr_fail(err, HR_DATA,
                           "along an axis that is not padded, the sources have the lengths %" PRId64
                           " and %" PRId64,
                           width, own);
        if (own > width) width = own;
    }
    int64_t *offsets;
    HR_TRY(hr_gather_offsets(&self->gatherer, to->node, to->length, &offsets, err));
    for (int64_t i = 1; i <= to->length; i++) offsets[i] = i * width;
    for (const hr_piece *piece = to->begin; piece != to->end; piece++)
        HR_TRY(widen(&self->pieces[to->node], piece, to->node, width, err));
    return HR_OK;
}

static hr_status merge_members(hr_merger *self, size_t node, const hr_bytes *pieces,
                               hr_error *err) {
    size_t member = node + 1;
    for (size_t i = 0; i < hr_schema_nodes(self->schema)[node].n_children; i++) {
        HR_TRY(hr_merge(self, member, pieces, err));
        member = hr_schema_after(self->schema, member);
    }
    return HR_OK;
}

hr_status hr_merge(hr_merger *self, size_t node, const hr_bytes *pieces, hr_error *err) {
    const hr_schema_node *described = &hr_schema_nodes(self->schema)[node];
    target to = {node, (const hr_piece *)pieces->data, (const hr_piece *)pieces->data, 0};
    for (size_t i = 0; i < pieces->size / sizeof *to.end; i++) to.length += to.end++->count;
    if (to.length > INT64_C(1) << 48) return hr_fail_memory(err, "a batch");
    self->gatherer.nodes[node] = (hr_node){.length = to.length};
    self->pieces[node].size = 0;
    HR_TRY(merge_validity(self, &to, err));
    if (hr_schema_node_is_struct(described)) return merge_members(self, node, pieces, err);
    if (described->type)
        return hr_types[described->type].size ? merge_numbers(self, &to, described->type, err)
                                              : merge_bytes(self, &to, err);
    if (described->is_padded)
        HR_TRY(list_padded(self, &to, err));
    else if (described->n_buffers == 1)
        HR_TRY(list_fixed(self, &to, described->width, err));
    else
        HR_TRY(merge_offsets(self, &to, &(int64_t){0}, err));
    return hr_merge(self, node + 1, &self->pieces[node], err);
}
