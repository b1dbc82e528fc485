#include "tokens/token_table.h"

#include "tokens/pass.h"

#include <stdlib.h>

enum {
    SCAN_TOKENS = 1 << 20, /* are searched for the end of a document at a time */
    TOKENS_PER_STEP = 32,  /* see hr_pass_advance */
};

typedef struct documents {
    hr_computed rows;
    hr_computed_column column;
    hr_tokens *tokens;
    hr_bytes starts; /* with an eos, of int64_t: that of each document, and then the end */
} documents;

hr_status hr_tokens_of_row(const hr_computed *rows, int64_t row, hr_range *range, hr_error *err) {
    const documents *self = (const documents *)rows;
    if (self->starts.size == 0) return hr_tokens_document(self->tokens, row, range, err);
    const int64_t *start = (const int64_t *)self->starts.data + row;
    *range = (hr_range){start[0], start[1] - start[0]};
    return HR_OK;
}

static hr_status measure(const hr_computed *rows, int64_t row, int64_t *length, hr_error *err) {
    hr_range range;
    HR_TRY(hr_tokens_of_row(rows, row, &range, err));
    *length = range.count;
    return HR_OK;
}

static hr_status write_row(const hr_computed_column *column, int64_t row, int64_t length, void *to,
                           hr_error *err) {
    hr_range range;
    HR_TRY(hr_tokens_of_row(column->owner, row, &range, err));
    if (range.count != length) return hr_fail(err, HR_DATA, "an index has changed");
    return hr_tokens_copy(hr_tokens_behind(column->owner), range, to, column->type, err);
}

static void destroy(hr_computed *rows) {
    documents *self = (documents *)rows;
    hr_tokens_release(self->tokens);
    hr_bytes_free(&self->starts);
    free(self);
}

static const hr_computed_ops ops = {measure, write_row, destroy};

hr_tokens *hr_tokens_behind(const hr_computed *rows) {
    return rows->ops == &ops ? ((const documents *)rows)->tokens : NULL;
}

static hr_status scan(documents *self, hr_pass *pass, hr_error *err) {
    int64_t count = hr_tokens_count(self->tokens);
    hr_tokens_cursor cursor = {0};
    int64_t position = 0;
    HR_TRY(hr_bytes_append(&self->starts, &position, sizeof position, err));
    for (int64_t end; position < count; position = end) {
        int64_t limit = position + SCAN_TOKENS;
        HR_TRY(hr_tokens_document_end(self->tokens, &cursor, position, limit, &end, err));
        HR_TRY(hr_pass_advance(pass, 1 + (end - position) / TOKENS_PER_STEP, err));
        if (end == limit)
            end--; /* the next search tells whether the document ends just here */
        else
            HR_TRY(hr_bytes_append(&self->starts, &end, sizeof end, err));
    }
    self->rows.rows = (int64_t)(self->starts.size / sizeof position) - 1;
    return HR_OK;
}

hr_status hr_table_from_tokens(hr_tokens *tokens, hr_should_stop *should_stop, void *context,
                               hr_table **out, hr_error *err) {
    if (out) *out = NULL;
    if (!tokens || !out)
        return hr_fail(err, HR_INVALID, "hr_table_from_tokens needs tokens and out");
    documents *self = malloc(sizeof *self);
    if (!self) return hr_fail_memory(err, "a table");
    *self = (documents){
        .rows = {&ops, 1, hr_tokens_n_documents(tokens), &self->column, 1},
        .column = {&self->rows, "input_ids", hr_tokens_type(tokens), 0},
        .tokens = hr_tokens_retain(tokens),
    };
    hr_pass pass;
    hr_status status = hr_pass_begin(&pass, should_stop, context, err);
    if (status == HR_OK && self->rows.rows < 0) status = scan(self, &pass, err);
    status = hr_pass_end(&pass, status, err);
    if (status == HR_OK) status = hr_computed_table(&self->rows, out, err);
    hr_computed_release(&self->rows);
    return status;
}
