#include "tokens/index.h"

#include "tokens/search.h"

#include <inttypes.h>

enum {
    HEADER_SIZE = 34,
    /* An index with at most this many documents is checked whole when it is opened. */
    FEW_DOCUMENTS = 1 << 14,
    /* Only the outer sequences of a document say where it is. The others are checked too, unless
     * there are more than this. */
    FEW_SEQUENCES = 1 << 12,
};

static const char MAGIC[9] = "MMIDIDX\0";

static int64_t entry(const char *entries, int64_t i) {
    return hr_read_signed(entries + i * 8, 8);
}

/* A document's first sequence. The number may be one too low or too high, for a neighbour. */
static int64_t bound(const hr_token_index *index, int64_t document) {
    if (document < 0) return 0;
    if (document > index->n_documents) return index->n_sequences;
    return index->bounds ? entry(index->bounds, document) : document;
}

/* In bytes. */
static int64_t sequence_start(const hr_token_index *index, int64_t sequence) {
    if (sequence < 0 || sequence >= index->n_sequences) return index->n_tokens * index->token_size;
    return entry(index->starts, sequence);
}

static hr_status check_sequence(const hr_token_index *index, int64_t sequence, hr_error *err) {
    int64_t length = hr_read_signed(index->entries + sequence * 4, 4);
    int64_t start = sequence_start(index, sequence);
    int64_t next = sequence_start(index, sequence + 1);
    if (length >= 0 && start >= 0 && next >= start && next - start == length * index->token_size)
        return HR_OK;
    return hr_fail(err, HR_DATA,
                   "sequence %" PRId64 " has %" PRId64 " tokens from byte %" PRId64
                   ", but %s at byte %" PRId64,
                   sequence, length, start,
                   sequence + 1 < index->n_sequences ? "the next one starts" : "the data ends",
                   next);
}

static hr_status megatron_document(const hr_token_index *index, int64_t document, hr_range *tokens,
                                   hr_error *err) {
    int64_t first = bound(index, document);
    int64_t end = bound(index, document + 1);
    if (first < 0 || first < bound(index, document - 1) || end < first ||
        end > bound(index, document + 2) || end > index->n_sequences)
        return hr_fail(err, HR_DATA, "the bounds around document %" PRId64 " are out of order",
                       document);
    for (int64_t sequence = first - (first > 0); sequence < end; sequence++) {
        if (sequence - first > FEW_SEQUENCES) sequence = end - 1;
        HR_TRY(check_sequence(index, sequence, err));
    }
    int64_t from = sequence_start(index, first);
    int64_t to = sequence_start(index, end);
    int size_bits = __builtin_ctzll((uint64_t)index->token_size);
    if (from < 0 || to < from || to >> size_bits > index->n_tokens ||
        ((from | to) & (index->token_size - 1)))
        return hr_fail(err, HR_DATA,
                       "document %" PRId64 " is from byte %" PRId64 " to %" PRId64
                       ", which are not tokens of the data",
                       document, from, to);
    *tokens = (hr_range){from >> size_bits, (to - from) >> size_bits};
    return HR_OK;
}

static int64_t end_of(const hr_token_index *index, int64_t document) {
    if (document < 0) return 0;
    return document < index->n_documents ? entry(index->entries, document) : index->n_tokens;
}

static hr_status ends_document(const hr_token_index *index, int64_t document, hr_range *tokens,
                               hr_error *err) {
    int64_t start = end_of(index, document - 1);
    int64_t end = end_of(index, document);
    if (start < 0 || start < end_of(index, document - 2) || end < start ||
        end > end_of(index, document + 1) || end > index->n_tokens)
        return hr_fail(err, HR_DATA, "the ends around document %" PRId64 " are out of order",
                       document);
    *tokens = (hr_range){start, end - start};
    return HR_OK;
}

hr_status hr_index_document(const hr_token_index *index, int64_t document, hr_range *tokens,
                            hr_error *err) {
    if (index->kind == HR_MEGATRON_INDEX) return megatron_document(index, document, tokens, err);
    if (index->kind == HR_ENDS_INDEX) return ends_document(index, document, tokens, err);
    int64_t length = index->n_tokens / index->n_documents;
    *tokens = (hr_range){document * length, length};
    return HR_OK;
}

static int64_t megatron_start(const void *index, int64_t sequence) {
    return sequence_start(index, sequence);
}

static int64_t megatron_bound(const void *index, int64_t document) {
    return bound(index, document);
}

static int64_t ends_start(const void *index, int64_t document) {
    return end_of(index, document - 1);
}

int64_t hr_index_find(const hr_token_index *index, int64_t position) {
    int64_t count = index->n_documents;
    if (index->kind == HR_MEGATRON_INDEX) {
        int64_t sequence =
            hr_search(megatron_start, index, index->n_sequences,
                      index->n_tokens * index->token_size, position * index->token_size);
        return hr_search(megatron_bound, index, count, index->n_sequences, sequence);
    }
    if (index->kind == HR_ENDS_INDEX)
        return hr_search(ends_start, index, count, index->n_tokens, position);
    return position / (index->n_tokens / count);
}

static hr_status check_some(const hr_token_index *index, hr_error *err) {
    int64_t count = index->n_documents;
    hr_range tokens = {0};
    for (int64_t document = 0; document < count; document++) {
        if (document == 1 && count > FEW_DOCUMENTS) document = count - 1;
        HR_TRY(hr_index_document(index, document, &tokens, err));
        if (document == 0 && tokens.start != 0)
            return hr_fail(err, HR_DATA, "its first document is not at the start of the data");
    }
    if (tokens.start + tokens.count == index->n_tokens) return HR_OK;
    return hr_fail(err, HR_DATA, "it covers %" PRId64 " tokens, but the data has %" PRId64,
                   tokens.start + tokens.count, index->n_tokens);
}

static hr_status megatron_type(uint8_t code, hr_type *type, hr_error *err) {
    static const hr_type types[] = {[1] = HR_UINT8, [2] = HR_INT8,  [3] = HR_INT16,
                                    [4] = HR_INT32, [5] = HR_INT64, [8] = HR_UINT16};
    *type = code < sizeof types / sizeof *types ? types[code] : HR_NO_TYPE;
    if (*type) return HR_OK;
    return hr_fail(err, HR_DATA, "its type code is %d, which is not that of an integer", code);
}

hr_status hr_megatron_index_read(hr_token_index *index, hr_value bytes, size_t data_size,
                                 hr_type *type, hr_error *err) {
    if (bytes.size < HEADER_SIZE || memcmp(bytes.data, MAGIC, sizeof MAGIC) != 0)
        return hr_fail(err, HR_DATA, "it does not begin with Megatron's header, MMIDIDX");
    int64_t version = entry(bytes.data + 9, 0);
    if (version != 1) return hr_fail(err, HR_DATA, "its version is %" PRId64 ", not 1", version);
    HR_TRY(megatron_type((uint8_t)bytes.data[17], type, err));
    uint64_t sequences = (uint64_t)entry(bytes.data + 18, 0);
    uint64_t bounds = (uint64_t)entry(bytes.data + 18, 1);
    uint64_t size = HEADER_SIZE + 12 * sequences + 8 * bounds;
    /* A multimodal index has one more byte for each sequence. */
    if (sequences > bytes.size || bounds > bytes.size ||
        (bytes.size != size && bytes.size != size + sequences))
        return hr_fail(err, HR_DATA,
                       "its %zu bytes are not those of %" PRIu64 " sequences and %" PRIu64
                       " document bounds",
                       bytes.size, sequences, bounds);
    size_t token_size = hr_types[*type].size;
    if (data_size % token_size)
        return hr_fail(err, HR_DATA, "the data's %zu bytes are not a whole number of %s tokens",
                       data_size, hr_types[*type].name);
    /* A writer that never ends a document leaves only the first bound. */
    const char *lengths = bytes.data + HEADER_SIZE;
    *index = (hr_token_index){
        .kind = HR_MEGATRON_INDEX,
        .n_documents = (int64_t)(bounds > 1 ? bounds - 1 : sequences),
        .n_tokens = (int64_t)(data_size / token_size),
        .entries = lengths,
        .n_sequences = (int64_t)sequences,
        .token_size = (int64_t)token_size,
        .starts = lengths + 4 * sequences,
        .bounds = bounds > 1 ? lengths + 12 * sequences : NULL,
    };
    if (bound(index, 0) != 0 || bound(index, index->n_documents) != index->n_sequences)
        return hr_fail(err, HR_DATA, "its documents do not cover its %" PRIu64 " sequences",
                       sequences);
    return check_some(index, err);
}

hr_status hr_ends_index_read(hr_token_index *index, hr_value bytes, int64_t n_tokens,
                             hr_error *err) {
    if (bytes.size % 8)
        return hr_fail(err, HR_DATA, "its %zu bytes are not a whole number of entries", bytes.size);
    *index = (hr_token_index){.kind = HR_ENDS_INDEX,
                              .n_documents = (int64_t)(bytes.size / 8),
                              .n_tokens = n_tokens,
                              .entries = bytes.data};
    int64_t end = end_of(index, index->n_documents - 1);
    if (end == n_tokens) return check_some(index, err);
    return hr_fail(err, HR_DATA, "it covers %" PRId64 " tokens, but the data has %" PRId64, end,
                   n_tokens);
}
