#include "tokens/tokens.h"

#include "base/options.h"
#include "base/refs.h"
#include "batch/convert.h"
#include "tokens/format.h"
#include "tokens/pass.h"
#include "tokens/search.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    MOST_FILES = 1 << 24,
};

typedef struct token_file {
    hr_mapped_file *data;
    hr_mapped_file *index; /* or NULL */
    hr_token_format format;
} token_file;

struct hr_tokens {
    hr_refs refs;
    hr_type type;
    bool has_eos;
    int64_t eos;
    int64_t n_files;
    token_file *files;
    int64_t *first_tokens;    /* of each file, and then the count of all */
    int64_t *first_documents; /* likewise, going by the indexes alone */
};

static hr_status blame_index(const token_file *file, hr_status status, hr_error *err) {
    if (status != HR_DATA) return status;
    return hr_context(err, status, "%s is damaged, or does not belong to %s", file->index->path,
                      file->data->path);
}

static hr_value contents_of(const hr_mapped_file *file) {
    if (!file) return (hr_value){0};
    return (hr_value){file->size ? file->data : "", file->size};
}

/* The file whose name has `suffix` in place of `old`. If the path does not end with `old`, or there
 * is no such file, *out stays as it is. */
static hr_status map_beside(const char *path, const char *old, const char *suffix,
                            hr_mapped_file **out, hr_error *err) {
    int stem = (int)strlen(path) - (int)strlen(old);
    if (stem < 0 || strcmp(path + stem, old) != 0) return HR_OK;
    char name[PATH_MAX + 16];
    snprintf(name, sizeof name, "%.*s%s", stem, path, suffix);
    hr_error failure;
    hr_status status = hr_mapped_file_open(name, out, &failure);
    if (status == HR_OK || (status == HR_SYSTEM && failure.os_error == ENOENT)) return HR_OK;
    if (err) *err = failure;
    return hr_context(err, status, "%s", name);
}

static hr_status read_format(token_file *file, bool is_megatron, hr_mapped_file *metadata,
                             hr_type given, hr_error *err) {
    hr_mapped_file *all[] = {file->data, file->index, metadata};
    for (size_t i = 0; i < 3; i++)
        if (all[i]) HR_TRY(hr_file_guard_extend(all[i], err));
    hr_token_bytes bytes = {contents_of(file->data), .datatrove_metadata = contents_of(metadata)};
    *(is_megatron ? &bytes.megatron_index : &bytes.datatrove_index) = contents_of(file->index);
    bool blames_index;
    hr_status status = hr_token_format_read(&file->format, &bytes, given, &blames_index, err);
    if (blames_index) return blame_index(file, status, err);
    return status == HR_OK ? HR_OK : hr_context(err, status, "cannot read %s", file->data->path);
}

static hr_status open_file(token_file *file, const char *path, hr_type given, hr_error *err) {
    if (!path) return hr_fail(err, HR_INVALID, "a path is NULL");
    hr_status status = hr_mapped_file_open(path, &file->data, err);
    if (status != HR_OK) return hr_context(err, status, "%s", path);
    HR_TRY(map_beside(path, ".bin", ".idx", &file->index, err));
    bool is_megatron = file->index;
    HR_TRY(map_beside(path, ".ds", ".ds.index", &file->index, err));
    hr_mapped_file *metadata = NULL;
    HR_TRY(map_beside(path, ".ds", ".ds.metadata", &metadata, err));
    hr_pass pass;
    status = hr_pass_begin(&pass, NULL, NULL, err);
    if (status == HR_OK) status = read_format(file, is_megatron, metadata, given, err);
    status = hr_pass_end(&pass, status, err);
    hr_mapped_file_close(metadata);
    hr_mapped_file_release_pages(file->data); /* reading a header maps the pages around it too */
    if (file->index) hr_mapped_file_release_pages(file->index);
    return status;
}

static hr_status add_file(hr_tokens *self, const char *path, hr_type given, hr_error *err) {
    int64_t number = self->n_files++;
    token_file *file = &self->files[number];
    HR_TRY(open_file(file, path, given, err));
    hr_type type = file->format.type;
    if (self->has_eos && !hr_convert(&(int64_t){0}, type, &self->eos, HR_INT64, 1))
        return hr_fail(err, HR_DATA, "%s holds %s tokens, so none of them can be the eos %" PRId64,
                       path, hr_types[type].name, self->eos);
    self->type = number == 0 || type == self->type ? type : HR_INT64;
    const hr_token_index *index = &file->format.index;
    self->first_tokens[number + 1] = self->first_tokens[number] + index->n_tokens;
    self->first_documents[number + 1] = self->first_documents[number] + index->n_documents;
    return HR_OK;
}

/* Releasing pages, and mapping them again, takes several times as long as packing their tokens. So
 * a small corpus stays mapped. Of a large one only the indexes do, and its tokens are copied. */
static void choose_how_to_read(const hr_tokens *self) {
    size_t size = 0;
    for (const token_file *file = self->files; file < self->files + self->n_files; file++)
        size += file->data->size + contents_of(file->index).size;
    for (const token_file *file = self->files; file < self->files + self->n_files; file++) {
        if (file->index) hr_mapped_file_keep_pages(file->index);
        if (size <= HR_MOST_KEPT_BYTES) hr_mapped_file_keep_pages(file->data);
        if (!file->data->keeps_pages) hr_mapped_file_keep_descriptor(file->data);
    }
}

static hr_status open_files(hr_tokens *self, const hr_tokens_options *options, hr_error *err) {
    self->files = calloc(options->n_paths, sizeof *self->files);
    self->first_tokens = calloc(options->n_paths + 1, sizeof(int64_t));
    self->first_documents = calloc(options->n_paths + 1, sizeof(int64_t));
    if (!self->files || !self->first_tokens || !self->first_documents)
        return hr_fail_memory(err, "token files");
    for (size_t i = 0; i < options->n_paths; i++)
        HR_TRY(add_file(self, options->paths[i], options->type, err));
    choose_how_to_read(self);
    return HR_OK;
}

hr_status hr_tokens_open(const hr_tokens_options *options, hr_tokens **out, hr_error *err) {
    if (!out) return hr_fail(err, HR_INVALID, "hr_tokens_open needs out");
    *out = NULL;
    hr_tokens_options ours;
    HR_TRY(hr_options_read(&ours, sizeof ours, options, "hr_tokens_options", err));
    if (!ours.paths) return hr_fail(err, HR_INVALID, "hr_tokens_open needs paths");
    HR_TRY(hr_check_range("n_paths", (int64_t)ours.n_paths, 1, MOST_FILES, err));
    HR_TRY(hr_check_range("reserved", ours.reserved, 0, 0, err));
    if ((unsigned)ours.type > HR_UINT64)
        return hr_fail(err, HR_INVALID, "the type of tokens must be an integer");
    hr_tokens *self = malloc(sizeof *self);
    if (!self) return hr_fail_memory(err, "token files");
    *self = (hr_tokens){.refs = 1, .has_eos = ours.eos, .eos = ours.eos ? *ours.eos : 0};
    hr_status status = open_files(self, &ours, err);
    if (status == HR_OK)
        *out = self;
    else
        hr_tokens_release(self);
    return status;
}

int64_t hr_tokens_count(const hr_tokens *tokens) {
    return tokens->first_tokens[tokens->n_files];
}

hr_tokens *hr_tokens_retain(hr_tokens *tokens) {
    hr_refs_add(&tokens->refs);
    return tokens;
}

void hr_tokens_release(hr_tokens *tokens) {
    if (!tokens || !hr_refs_drop(&tokens->refs)) return;
    for (int64_t i = tokens->n_files; i--;) {
        hr_mapped_file_close(tokens->files[i].index);
        hr_mapped_file_close(tokens->files[i].data);
    }
    free(tokens->files);
    free(tokens->first_tokens);
    free(tokens->first_documents);
    free(tokens);
}

static int64_t file_at(const hr_tokens *self, int64_t position) {
    return hr_search_array(self->first_tokens, self->n_files, position);
}

static int64_t least(int64_t a, int64_t b) {
    return a < b ? a : b;
}

/* The file's format, as if the file began with these tokens, which may then be a copy. */
static hr_token_format format_from(const token_file *file, hr_range *tokens) {
    hr_token_format format = file->format;
    if (format.is_transposed) return format;
    size_t size = hr_types[format.type].size;
    format.tokens = hr_file_guard_read(file->data, format.tokens + (size_t)tokens->start * size,
                                       (size_t)tokens->count * size);
    tokens->start = 0;
    return format;
}

hr_status hr_tokens_copy(const hr_tokens *tokens, hr_range range, void *to, hr_type type,
                         hr_error *err) {
    for (int64_t done = 0; done < range.count;) {
        int64_t position = range.start + done;
        int64_t number = file_at(tokens, position);
        const token_file *file = &tokens->files[number];
        hr_range part = {position - tokens->first_tokens[number],
                         least(range.count - done, tokens->first_tokens[number + 1] - position)};
        HR_TRY(hr_file_guard_extend(file->data, err));
        char *target = (char *)to + (size_t)done * hr_types[type].size;
        hr_token_format format = format_from(file, &part);
        if (!hr_token_format_copy(&format, part, target, type))
            return hr_fail(err, HR_DATA, "%s has a token that does not fit in %s", file->data->path,
                           hr_types[type].name);
        done += part.count;
    }
    return HR_OK;
}

static hr_status guard_index(const token_file *file, hr_error *err) {
    return file->index ? hr_file_guard_extend(file->index, err) : HR_OK;
}

/* range: gets positions among the tokens of all files. */
static hr_status indexed_document(const hr_tokens *self, int64_t number, int64_t document,
                                  hr_range *range, hr_error *err) {
    const token_file *file = &self->files[number];
    HR_TRY(guard_index(file, err));
    HR_TRY(blame_index(file, hr_index_document(&file->format.index, document, range, err), err));
    range->start += self->first_tokens[number];
    return HR_OK;
}

/* Moves the cursor to the document of an index that has the position. It tries the next document
 * before it searches. */
static hr_status move_cursor(const hr_tokens *self, hr_tokens_cursor *cursor, int64_t position,
                             hr_error *err) {
    hr_range range = {0};
    if (position && position == cursor->end &&
        cursor->document + 1 < self->files[cursor->file].format.index.n_documents)
        HR_TRY(indexed_document(self, cursor->file, ++cursor->document, &range, err));
    if (range.count == 0) {
        cursor->file = file_at(self, position);
        const token_file *file = &self->files[cursor->file];
        HR_TRY(guard_index(file, err));
        cursor->document =
            hr_index_find(&file->format.index, position - self->first_tokens[cursor->file]);
        HR_TRY(indexed_document(self, cursor->file, cursor->document, &range, err));
    }
    cursor->end = range.start + range.count;
    if (range.start <= position && position < cursor->end) return HR_OK;
    return hr_fail(err, HR_DATA, "the index of %s has changed since it was opened",
                   self->files[cursor->file].data->path);
}

/* The first of these positions that has the eos, or `end`. They are all in one file. */
static hr_status find_eos(const hr_tokens *self, int64_t number, int64_t start, int64_t end,
                          int64_t *found, hr_error *err) {
    const token_file *file = &self->files[number];
    int64_t first = self->first_tokens[number];
    HR_TRY(hr_file_guard_extend(file->data, err));
    hr_range range = {start - first, end - start};
    hr_token_format format = format_from(file, &range);
    *found = start + hr_token_format_find(&format, range, self->eos) - range.start;
    return HR_OK;
}

/* In llm.c's files, a document goes on until the next eos, in any of the adjacent such files. */
static hr_status find_next_start(const hr_tokens *self, int64_t number, int64_t position,
                                 int64_t limit, int64_t *end, hr_error *err) {
    *end = position + 1;
    for (; number < self->n_files && self->files[number].format.is_llm_c; number++) {
        int64_t last = least(limit, self->first_tokens[number + 1]);
        HR_TRY(find_eos(self, number, *end, last, end, err));
        if (*end < last || last == limit) break;
    }
    return HR_OK;
}

hr_status hr_tokens_document_end(const hr_tokens *tokens, hr_tokens_cursor *cursor,
                                 int64_t position, int64_t limit, int64_t *end, hr_error *err) {
    if (position >= cursor->end) HR_TRY(move_cursor(tokens, cursor, position, err));
    if (tokens->has_eos && tokens->files[cursor->file].format.is_llm_c)
        return find_next_start(tokens, cursor->file, position, limit, end, err);
    *end = least(limit, cursor->end);
    if (!tokens->has_eos) return HR_OK;
    HR_TRY(find_eos(tokens, cursor->file, position, *end - 1, end, err));
    ++*end;
    return HR_OK;
}

hr_type hr_tokens_type(const hr_tokens *tokens) {
    return tokens->type;
}

int64_t hr_tokens_n_documents(const hr_tokens *tokens) {
    return tokens->has_eos ? -1 : tokens->first_documents[tokens->n_files];
}

hr_status hr_tokens_document(const hr_tokens *tokens, int64_t document, hr_range *range,
                             hr_error *err) {
    int64_t number = hr_search_array(tokens->first_documents, tokens->n_files, document);
    return indexed_document(tokens, number, document - tokens->first_documents[number], range, err);
}
