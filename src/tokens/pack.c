/* A packed table. Each row is a few pieces of documents, and each column is written piece by piece.
 *
 * The pieces come from a plan. But if token files are packed in order, a row's tokens are known
 * from its number, and only the ends of its documents have to be looked up. */
#include "base/options.h"
#include "tokens/kernels.h"
#include "tokens/plan.h"

#include <stdlib.h>

enum {
    IDS,
    LABELS,
    POSITIONS,
    FIRST_OTHER,
    KNOWN_FLAGS = HR_PACK_WHOLE | HR_PACK_SHIFT | HR_PACK_SHUFFLE | HR_PACK_FLATTEN,
};

typedef struct packed {
    hr_computed rows;
    size_t *inputs; /* for each column, the column of the documents that it is made from */
    int64_t length;
    int64_t pad;
    bool is_shifted;
    hr_tokens *files; /* if they are packed in order; the next two are then zero */
    hr_documents documents;
    hr_pack_plan plan;
} packed;

/* Goes through the pieces of one row. */
typedef struct row_reader {
    const packed *table;
    int64_t row;
    int64_t filled; /* the tokens of the pieces so far */
    hr_cut cut;
    hr_tokens_cursor cursor;
} row_reader;

static hr_status next_in_files(row_reader *self, hr_piece *piece, hr_error *err) {
    const packed *table = self->table;
    int64_t position = self->row * table->length + self->filled;
    int64_t row_end = (self->row + 1) * table->length;
    if (position == hr_tokens_count(table->files)) return HR_END;
    int64_t end;
    HR_TRY(hr_tokens_document_end(table->files, &self->cursor, position, row_end + 1, &end, err));
    *piece = (hr_piece){.files = table->files, .tokens = {position, end - position}};
    return HR_OK;
}

static hr_status next_in_plan(row_reader *self, hr_piece *piece, hr_error *err) {
    const hr_pack_plan *plan = &self->table->plan;
    if (self->filled == 0)
        self->cut = hr_pack_plan_first(plan, self->row);
    else if (!hr_pack_plan_next(plan, &self->cut))
        return HR_END;
    int64_t document = hr_pack_plan_document(plan, self->cut.rank);
    HR_TRY(hr_documents_find(&self->table->documents, document, piece, err));
    if (piece->tokens.count != hr_pack_plan_length(plan, self->cut.rank))
        return hr_fail(err, HR_DATA, "a document has changed since it was packed");
    piece->tokens.start += self->cut.offset;
    piece->tokens.count -= self->cut.offset;
    return HR_OK;
}

/* Returns HR_END after the last. No piece is empty. */
static hr_status next_piece(row_reader *self, hr_piece *piece, hr_error *err) {
    int64_t room = self->table->length - self->filled;
    if (room == 0) return HR_END;
    HR_TRY((self->table->files ? next_in_files : next_in_plan)(self, piece, err));
    piece->has_next = piece->tokens.count > room;
    if (piece->has_next) piece->tokens.count = room;
    self->filled += piece->tokens.count;
    return HR_OK;
}

static hr_status measure(const hr_computed *rows, int64_t row, int64_t *length, hr_error *err) {
    row_reader reader = {(const packed *)rows, .row = row};
    hr_piece piece;
    hr_status status;
    do status = next_piece(&reader, &piece, err);
    while (status == HR_OK);
    *length = reader.filled;
    return status == HR_END ? HR_OK : status;
}

/* Whether the column says which labels count in the loss, or how much. */
static bool is_loss_mask(const char *name) {
    static const char *const names[] = {"label_mask",     "labels_mask",     "completion_mask",
                                        "assistant_mask", "assistant_masks", "response_mask"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        if (strcmp(name, names[i]) == 0) return true;
    return strncmp(name, "loss_", strlen("loss_")) == 0;
}

static void write_padding(const packed *self, size_t number, void *to, int64_t count) {
    if (number > LABELS) {
        memset(to, 0, (size_t)count * hr_types[self->rows.columns[number].type].size);
        return;
    }
    int64_t value = number == IDS ? self->pad : HR_IGNORED_LABEL;
    for (int64_t i = 0; i < count; i++) ((int64_t *)to)[i] = value;
}

static hr_status write_piece(const packed *self, size_t number, hr_piece piece, char *to,
                             hr_error *err) {
    if (number == POSITIONS) return hr_count_up((int64_t *)to, piece.tokens.count), HR_OK;
    const hr_computed_column *column = &self->rows.columns[number];
    if (self->is_shifted &&
        (number == LABELS || (number >= FIRST_OTHER && is_loss_mask(column->name)))) {
        piece.tokens.start++;
        if (!piece.has_next)
            write_padding(self, number, to + --piece.tokens.count * hr_types[column->type].size, 1);
    }
    HR_TRY(
        hr_documents_copy(&self->documents, &piece, self->inputs[number], to, column->type, err));
    if (number == LABELS && !self->is_shifted) *(int64_t *)to = HR_IGNORED_LABEL;
    return HR_OK;
}

static hr_status write_row(const hr_computed_column *column, int64_t row, int64_t length, void *to,
                           hr_error *err) {
    const packed *self = (const packed *)column->owner;
    size_t number = (size_t)(column - self->rows.columns);
    int64_t first = row * self->length;
    if (number == IDS && self->files && first + length <= hr_tokens_count(self->files))
        return hr_tokens_copy(self->files, (hr_range){first, length}, to, HR_INT64, err);
    for (row_reader reader = {self, .row = row};;) {
        char *at = (char *)to + (size_t)reader.filled * hr_types[column->type].size;
        hr_piece piece;
        hr_status status = next_piece(&reader, &piece, err);
        if (status == HR_END) return write_padding(self, number, at, length - reader.filled), HR_OK;
        HR_TRY(status);
        if (reader.filled > length) return hr_fail(err, HR_DATA, "its documents have changed");
        HR_TRY(write_piece(self, number, piece, at, err));
    }
}

static void destroy(hr_computed *rows) {
    packed *self = (packed *)rows;
    hr_pack_plan_free(&self->plan);
    hr_documents_free(&self->documents);
    hr_tokens_release(self->files);
    free(self->rows.columns);
    free(self->inputs);
    free(self);
}

static hr_status add_columns(packed *self, const hr_pack_options *options, hr_error *err) {
    static const char *const names[] = {"input_ids", "labels", "position_ids"};
    const hr_documents *documents = &self->documents;
    size_t room = FIRST_OTHER + documents->n_members;
    hr_computed_column *columns = self->rows.columns = calloc(room, sizeof *columns);
    self->inputs = calloc(room, sizeof *self->inputs);
    if (!columns || !self->inputs) return hr_fail_memory(err, "a packed table");
    int64_t width = options->flags & HR_PACK_FLATTEN ? 0 : self->length;
    size_t count = 0;
    for (; count < FIRST_OTHER; count++)
        columns[count] = (hr_computed_column){&self->rows, names[count], HR_INT64, width};
    for (size_t input = 1; input < documents->n_members; input++) {
        const char *name = hr_documents_name(documents, input);
        bool is_labels = strcmp(name, names[LABELS]) == 0;
        self->inputs[is_labels ? LABELS : count] = input;
        hr_type type = hr_documents_type(documents, input)->children->element;
        if (!is_labels) columns[count++] = (hr_computed_column){&self->rows, name, type, width};
    }
    self->rows.n_columns = count;
    return HR_OK;
}

static bool is_in_order(const hr_pack_options *options) {
    return !(options->flags & (HR_PACK_WHOLE | HR_PACK_SHUFFLE)) && !options->positions;
}

static hr_status make_plan(packed *self, const hr_pack_options *options, hr_error *err) {
    hr_pass pass;
    hr_status status = hr_pass_begin(&pass, options->should_stop, options->context, err);
    if (status == HR_OK)
        status = hr_pack_plan_make(&self->plan, &self->documents, options, &pass, err);
    self->rows.rows = self->plan.n_rows;
    return hr_pass_end(&pass, status, err);
}

/* Either `table` or `files` is NULL. */
static hr_status find_rows(packed *self, hr_table *table, hr_tokens *files,
                           const hr_pack_options *options, hr_error *err) {
    if (table) {
        HR_TRY(hr_documents_init(&self->documents, table, options, err));
        files = is_in_order(options) ? hr_documents_files(&self->documents) : NULL;
        if (!files) return make_plan(self, options, err);
    }
    self->files = hr_tokens_retain(files);
    hr_documents_free(&self->documents);
    self->rows.rows = (hr_tokens_count(files) + self->length - 1) / self->length;
    return HR_OK;
}

static hr_status pack(hr_table *table, hr_tokens *files, const hr_pack_options *options,
                      hr_table **out, hr_error *err) {
    static const hr_computed_ops ops = {measure, write_row, destroy};
    packed *self = malloc(sizeof *self);
    if (!self) return hr_fail_memory(err, "a packed table");
    *self = (packed){.rows = {&ops, .refs = 1},
                     .length = options->length,
                     .pad = options->pad,
                     .is_shifted = options->flags & HR_PACK_SHIFT};
    hr_status status = find_rows(self, table, files, options, err);
    if (status == HR_OK) status = add_columns(self, options, err);
    if (status == HR_OK) status = hr_computed_table(&self->rows, out, err);
    hr_computed_release(&self->rows);
    return status;
}

static hr_status read_options(hr_pack_options *ours, const hr_pack_options *given, hr_error *err) {
    HR_TRY(hr_options_read(ours, sizeof *ours, given, "hr_pack_options", err));
    if (ours->flags & ~(uint64_t)KNOWN_FLAGS)
        return hr_fail(err, HR_INVALID, "the flags for packing have a bit that is not known");
    return hr_check_range("length", ours->length, 1, HR_MAX_PACK_LENGTH, err);
}

hr_status hr_table_pack(hr_table *table, const hr_pack_options *options, hr_table **out,
                        hr_error *err) {
    if (out) *out = NULL;
    if (!table || !out) return hr_fail(err, HR_INVALID, "hr_table_pack needs table and out");
    hr_pack_options ours;
    HR_TRY(read_options(&ours, options, err));
    return pack(table, NULL, &ours, out, err);
}

hr_status hr_tokens_pack(hr_tokens *tokens, const hr_pack_options *options, hr_table **out,
                         hr_error *err) {
    if (out) *out = NULL;
    if (!tokens || !out) return hr_fail(err, HR_INVALID, "hr_tokens_pack needs tokens and out");
    hr_pack_options ours;
    HR_TRY(read_options(&ours, options, err));
    if (ours.n_others || (ours.column && strcmp(ours.column, "input_ids") != 0))
        return hr_fail(err, HR_INVALID, "token files have only the column 'input_ids'");
    if (is_in_order(&ours)) return pack(NULL, tokens, &ours, out, err);
    hr_table *documents;
    HR_TRY(hr_table_from_tokens(tokens, ours.should_stop, ours.context, &documents, err));
    hr_status status = pack(documents, NULL, &ours, out, err);
    hr_table_release(documents);
    return status;
}
