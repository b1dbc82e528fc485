#include "tokens/documents.h"

#include <headrace/loader.h>

#include "base/options.h"
#include "os/mapped_file.h"
#include "table/table.h"
#include "tokens/kernels.h"

#include <inttypes.h>
#include <stdlib.h>

static const hr_arrow_type *stored_type(const hr_documents *self, size_t column) {
    return &self->table->type.children[self->members[column]];
}

const hr_arrow_type *hr_documents_type(const hr_documents *documents, size_t column) {
    const hr_arrow_type *type = stored_type(documents, column);
    return type->layout == HR_COMPUTED ? type->children : type;
}

const char *hr_documents_name(const hr_documents *documents, size_t column) {
    return stored_type(documents, column)->name;
}

static const hr_array *chunk_of(const hr_documents *self, int64_t chunk) {
    return &self->table->resident->chunks[chunk]->array;
}

static const hr_array *lists_of(const hr_documents *self, int64_t chunk, size_t column) {
    return chunk_of(self, chunk)->children[self->members[column]];
}

static bool is_computed(const hr_documents *self, size_t column) {
    return stored_type(self, column)->layout == HR_COMPUTED;
}

static hr_status check_type(const hr_documents *self, size_t column, hr_error *err) {
    const hr_arrow_type *lists = hr_documents_type(self, column);
    const char *name = hr_documents_name(self, column);
    for (int64_t i = 0; is_computed(self, column) && i < self->table->n_chunks; i++)
        if (column || !hr_tokens_behind(hr_computed_column_of(lists_of(self, i, 0))->owner))
            return hr_fail(err, HR_DATA, "the table is already packed");
    bool needs_integers = column == 0 || strcmp(name, "labels") == 0;
    if (lists->layout == HR_LISTS || lists->layout == HR_LIST_VIEWS ||
        lists->layout == HR_FIXED_LISTS) {
        const hr_arrow_type *item = lists->children;
        bool is_number = item->layout == HR_NUMBERS && !item->format[1];
        if (needs_integers ? is_number && item->element <= HR_UINT64
                           : is_number || item->layout == HR_BITS)
            return HR_OK;
    }
    return hr_fail(err, HR_DATA, "column '%.200s' does not hold lists of %s", name,
                   needs_integers ? "integers" : "numbers or bools");
}

static hr_status add_column(hr_documents *self, const char *name, hr_error *err) {
    const hr_arrow_type *type = &self->table->type;
    size_t member = 0;
    while (name && member < type->n_children && strcmp(type->children[member].name, name) != 0)
        member++;
    if (!name || member == type->n_children)
        return hr_fail(err, HR_INVALID, "the table has no column '%.200s'", name ? name : "");
    bool is_taken = strcmp(name, "input_ids") == 0 || strcmp(name, "position_ids") == 0;
    for (size_t i = 1; i < self->n_members; i++) is_taken |= self->members[i] == member;
    if (is_taken && self->n_members)
        return hr_fail(err, HR_INVALID, "the packed table would have two columns '%.200s'", name);
    self->members[self->n_members++] = member;
    return check_type(self, self->n_members - 1, err);
}

static hr_status take_positions(hr_documents *self, const hr_pack_options *options, hr_error *err) {
    int64_t rows = self->count = hr_table_rows(self->table);
    if (!options->positions) return HR_OK;
    HR_TRY(hr_check_range("n_positions", options->n_positions, 0, HR_MAX_ROWS, err));
    for (int64_t i = 0; i < options->n_positions; i++)
        HR_TRY(hr_check_range("a position", options->positions[i], 0, rows - 1, err));
    self->count = options->n_positions;
    self->has_positions = true;
    return hr_bytes_assign(&self->positions, options->positions,
                           (size_t)self->count * sizeof(int64_t), err);
}

static hr_status find_mapped_files(hr_documents *self, hr_error *err) {
    for (int64_t i = 0; !is_computed(self, 0) && i < self->table->n_chunks; i++) {
        hr_mapped_file *file = hr_mapped_file_at(lists_of(self, i, 0)->children[0]->buffers[1]);
        HR_TRY(hr_bytes_append(&self->files, (const void *)&file, sizeof(hr_mapped_file *), err));
    }
    return HR_OK;
}

hr_status hr_documents_init(hr_documents *documents, hr_table *table,
                            const hr_pack_options *options, hr_error *err) {
    *documents = (hr_documents){.table = hr_table_retain(table)};
    if (!table->resident)
        return hr_fail(err, HR_INVALID,
                       "a lazy table cannot be packed; write its tokens to a file, and map that");
    HR_TRY(hr_check_range("n_others", (int64_t)options->n_others, 0,
                          options->others ? HR_MAX_FIELDS : 0, err));
    documents->members = calloc(options->n_others + 1, sizeof *documents->members);
    if (!documents->members) return hr_fail_memory(err, "a packed table");
    HR_TRY(add_column(documents, options->column ? options->column : "input_ids", err));
    for (size_t i = 0; options->others && i < options->n_others; i++)
        HR_TRY(add_column(documents, options->others[i], err));
    HR_TRY(take_positions(documents, options, err));
    return find_mapped_files(documents, err);
}

void hr_documents_free(hr_documents *documents) {
    hr_table_release(documents->table);
    free(documents->members);
    hr_bytes_free(&documents->positions);
    hr_bytes_free(&documents->files);
    *documents = (hr_documents){0};
}

hr_tokens *hr_documents_files(const hr_documents *documents) {
    if (!is_computed(documents, 0) || documents->has_positions || documents->table->n_chunks != 1)
        return NULL;
    const hr_computed *rows = hr_computed_column_of(lists_of(documents, 0, 0))->owner;
    return rows->rows == documents->count ? hr_tokens_behind(rows) : NULL;
}

/* The document's elements, among the numbers of a column. A null has none. */
static hr_range elements_of(const hr_documents *self, const hr_piece *piece, size_t column) {
    const hr_array *chunk = chunk_of(self, piece->chunk);
    const hr_array *lists = lists_of(self, piece->chunk, column);
    const hr_arrow_type *type = stored_type(self, column);
    int64_t row = piece->row - hr_table_starts(self->table)[piece->chunk];
    if (hr_array_is_null(&self->table->type, chunk, row) ||
        hr_array_is_null(type, lists, chunk->offset + row))
        return (hr_range){0};
    return hr_array_range(type, lists, chunk->offset + row);
}

hr_status hr_documents_find(const hr_documents *documents, int64_t document, hr_piece *whole,
                            hr_error *err) {
    int64_t row = document;
    if (documents->has_positions) row = ((const int64_t *)documents->positions.data)[document];
    *whole = (hr_piece){.chunk = hr_table_find(documents->table, row), .row = row};
    if (is_computed(documents, 0)) {
        const hr_array *lists = lists_of(documents, whole->chunk, 0);
        const hr_computed *rows = hr_computed_column_of(lists)->owner;
        whole->files = hr_tokens_behind(rows);
        row += lists->offset - hr_table_starts(documents->table)[whole->chunk];
        return hr_tokens_of_row(rows, row, &whole->tokens, err);
    }
    hr_mapped_file *file = ((hr_mapped_file **)documents->files.data)[whole->chunk];
    if (file) HR_TRY(hr_file_guard_extend(file, err));
    whole->tokens.count = elements_of(documents, whole, 0).count;
    return HR_OK;
}

hr_status hr_documents_check(const hr_documents *documents, const hr_piece *whole, hr_error *err) {
    for (size_t column = 1; column < documents->n_members; column++) {
        int64_t count = elements_of(documents, whole, column).count;
        if (count == whole->tokens.count) continue;
        return hr_fail(err, HR_DATA,
                       "row %" PRId64 " has %" PRId64 " tokens, but %" PRId64
                       " values in column '%.200s', so they cannot be packed alike; correct that "
                       "column, or select the others",
                       whole->row, whole->tokens.count, count,
                       hr_documents_name(documents, column));
    }
    return HR_OK;
}

static hr_status refuse(const hr_documents *self, const hr_piece *piece, size_t column,
                        const char *what, hr_error *err) {
    return hr_fail(err, HR_DATA, "in the table that was packed, row %" PRId64 " of '%.200s' has %s",
                   piece->row, hr_documents_name(self, column), what);
}

hr_status hr_documents_copy(const hr_documents *documents, const hr_piece *piece, size_t column,
                            void *to, hr_type type, hr_error *err) {
    if (piece->files) return hr_tokens_copy(piece->files, piece->tokens, to, type, err);
    const hr_arrow_type *item = stored_type(documents, column)->children;
    const hr_array *numbers = lists_of(documents, piece->chunk, column)->children[0];
    int64_t start = elements_of(documents, piece, column).start + piece->tokens.start;
    int64_t count = piece->tokens.count;
    for (int64_t i = 0; hr_array_has_nulls(item, numbers) && i < count; i++)
        if (hr_array_is_null(item, numbers, start + i))
            return refuse(documents, piece, column, "a null among its values", err);
    if (item->layout == HR_BITS) {
        for (int64_t i = 0; i < count; i++)
            ((uint8_t *)to)[i] = hr_bit(numbers->buffers[1], numbers->offset + start + i);
        return HR_OK;
    }
    if (hr_convert_tokens(to, type, hr_array_at(item, numbers, 1, start), item->element, count))
        return HR_OK;
    return refuse(documents, piece, column, "a number that does not fit in int64", err);
}
