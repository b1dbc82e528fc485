#include "tokens/format.h"

#include "tokens/kernels.h"
#include "tokens/npy.h"

#include <inttypes.h>

enum {
    LLM_C_HEADER_SIZE = 1024,
    LLM_C_GPT2 = 20240520,
    LLM_C_LLAMA = 20240801,
    LLM_C_EVALUATION = 20240522,
};

static void divide_evenly(hr_token_format *format, int64_t n_documents, int64_t length) {
    format->index = (hr_token_index){.n_documents = n_documents, .n_tokens = n_documents * length};
}

static hr_status read_npy(hr_token_format *format, hr_value file, hr_error *err) {
    hr_npy_header header;
    HR_TRY(hr_npy_header_read(file, &header, err));
    format->tokens += header.size;
    format->type = header.type;
    format->is_big_endian = header.is_big_endian;
    format->is_transposed = header.is_fortran;
    divide_evenly(format, header.shape[1] ? header.shape[0] : 0, header.shape[1]);
    return HR_OK;
}

static bool is_llm_c(hr_value file) {
    int64_t magic = file.size < 4 ? 0 : hr_read_signed(file.data, 4);
    return magic == LLM_C_GPT2 || magic == LLM_C_LLAMA || magic == LLM_C_EVALUATION;
}

static hr_status read_llm_c(hr_token_format *format, hr_value file, hr_error *err) {
    if (file.size < LLM_C_HEADER_SIZE) return hr_fail(err, HR_DATA, "its llm.c header is cut off");
    int32_t header[3];
    memcpy(header, file.data, sizeof header);
    if (header[0] == LLM_C_EVALUATION)
        return hr_fail(err, HR_DATA, "it holds llm.c's evaluation examples, and not documents");
    if (header[1] != (header[0] == LLM_C_GPT2 ? 1 : 7))
        return hr_fail(err, HR_DATA, "its llm.c header has the unknown version %d", header[1]);
    format->tokens += LLM_C_HEADER_SIZE;
    format->type = header[0] == LLM_C_GPT2 ? HR_UINT16 : HR_UINT32;
    format->is_llm_c = true;
    int64_t count = (uint32_t)header[2];
    divide_evenly(format, count > 0, count);
    size_t size = file.size - LLM_C_HEADER_SIZE;
    if (size == (size_t)count * hr_types[format->type].size) return HR_OK;
    return hr_fail(err, HR_DATA,
                   "its llm.c header promises %" PRId64 " tokens of %s, but %zu bytes follow",
                   count, hr_types[format->type].name, size);
}

/* The first line ends with "|" and the size of a token, except in old versions. */
static hr_type datatrove_type(hr_value metadata) {
    size_t end = 0;
    while (end < metadata.size && metadata.data[end] != '\n' && metadata.data[end] != '\r') end++;
    if (end < 2 || metadata.data[end - 2] != '|') return HR_NO_TYPE;
    if (metadata.data[end - 1] == '2') return HR_UINT16;
    return metadata.data[end - 1] == '4' ? HR_UINT32 : HR_NO_TYPE;
}

static hr_status read_bare(hr_token_format *format, size_t size, hr_type type, hr_error *err) {
    if (!type)
        return hr_fail(err, HR_DATA,
                       "no header or index says which type its tokens have. Give that type, such "
                       "as dtype=\"uint16\" or dtype=\"uint32\"");
    if (size % hr_types[type].size)
        return hr_fail(err, HR_DATA, "its %zu bytes are not a whole number of %s tokens", size,
                       hr_types[type].name);
    format->type = type;
    divide_evenly(format, size > 0, (int64_t)(size / hr_types[type].size));
    return HR_OK;
}

static bool begins_with(hr_value file, const char *text) {
    size_t size = strlen(text);
    return file.size >= size && memcmp(file.data, text, size) == 0;
}

/* Tokens are very unlikely to begin with any of these. */
static hr_status refuse_other_formats(hr_value file, hr_type given, hr_error *err) {
    static const char *const formats[][2] = {
        {"\x1f\x8b\x08", "is compressed with gzip; decompress it first"},
        {"\x28\xb5\x2f\xfd", "is compressed with zstd; decompress it first"},
        {"\xfd\x37zXZ", "is compressed with xz; decompress it first"},
        {"PK\x03\x04", "is a ZIP archive, as numpy.savez and torch.save write; save the tokens "
                       "with numpy.save"},
        {"PAR1", "is a Parquet file; use read_parquet"},
        {"ARROW1", "is an Arrow file; use read_arrow"},
        {"\x89HDF\r\n", "is an HDF5 file; save the tokens with numpy.save"},
        {"MMIDIDX", "is an index of Megatron; name it NAME.idx, beside NAME.bin"},
        {"version https://git-lfs", "is a Git LFS pointer; run git lfs pull"},
    };
    for (size_t i = 0; i < sizeof formats / sizeof *formats; i++)
        if (begins_with(file, formats[i][0])) return hr_fail(err, HR_DATA, "it %s", formats[i][1]);
    bool may_be_text = given && hr_types[given].size == 1;
    if (!may_be_text &&
        (begins_with(file, "<!DOCTYPE html") || begins_with(file, "<!doctype html")))
        return hr_fail(err, HR_DATA,
                       "it is a web page, as a failed download leaves; download the file again");
    return HR_OK;
}

static hr_status read_any(hr_token_format *format, const hr_token_bytes *bytes, hr_type given,
                          bool *blames_index, hr_error *err) {
    hr_value file = bytes->tokens;
    if (bytes->megatron_index.data) {
        *blames_index = true;
        return hr_megatron_index_read(&format->index, bytes->megatron_index, file.size,
                                      &format->type, err);
    }
    if (bytes->datatrove_index.data || bytes->datatrove_metadata.data) {
        hr_type stated = datatrove_type(bytes->datatrove_metadata);
        HR_TRY(read_bare(format, file.size, stated ? stated : given, err));
        if (!bytes->datatrove_index.data) return HR_OK;
        *blames_index = true;
        return hr_ends_index_read(&format->index, bytes->datatrove_index, format->index.n_tokens,
                                  err);
    }
    if (hr_is_npy(file)) return read_npy(format, file, err);
    if (is_llm_c(file)) return read_llm_c(format, file, err);
    HR_TRY(refuse_other_formats(file, given, err));
    return read_bare(format, file.size, given, err);
}

hr_status hr_token_format_read(hr_token_format *format, const hr_token_bytes *bytes, hr_type given,
                               bool *blames_index, hr_error *err) {
    *format = (hr_token_format){.tokens = bytes->tokens.data};
    *blames_index = false;
    HR_TRY(read_any(format, bytes, given, blames_index, err));
    *blames_index = false;
    if (!given || given == format->type) return HR_OK;
    return hr_fail(err, HR_DATA, "it says that its tokens are %s, but the dtype %s was given",
                   hr_types[format->type].name, hr_types[given].name);
}

static bool is_plain(const hr_token_format *format) {
    return !format->is_big_endian && !format->is_transposed;
}

/* Gets one token's bytes in our order, from a file of any layout. */
static void get_token(const hr_token_format *format, int64_t position, char *token) {
    size_t size = hr_types[format->type].size;
    if (format->is_transposed) {
        int64_t length = format->index.n_tokens / format->index.n_documents;
        position = position % length * format->index.n_documents + position / length;
    }
    const char *stored = format->tokens + (size_t)position * size;
    for (size_t i = 0; i < size; i++) token[i] = stored[format->is_big_endian ? size - 1 - i : i];
}

bool hr_token_format_copy(const hr_token_format *format, hr_range tokens, void *to, hr_type type) {
    size_t size = hr_types[format->type].size;
    if (is_plain(format))
        return hr_convert_tokens(to, type, format->tokens + (size_t)tokens.start * size,
                                 format->type, tokens.count);
    char token[8];
    for (int64_t i = 0; i < tokens.count; i++) {
        get_token(format, tokens.start + i, token);
        char *target = (char *)to + (size_t)i * hr_types[type].size;
        if (!hr_convert_tokens(target, type, token, format->type, 1)) return false;
    }
    return true;
}

int64_t hr_token_format_find(const hr_token_format *format, hr_range tokens, int64_t token) {
    size_t size = hr_types[format->type].size;
    const char *wanted = (const char *)&token; /* its low bytes come first */
    if (is_plain(format))
        return tokens.start + hr_find_token(format->tokens + (size_t)tokens.start * size,
                                            tokens.count, wanted, size);
    int64_t position = tokens.start;
    for (char found[8]; position < tokens.start + tokens.count; position++) {
        get_token(format, position, found);
        if (memcmp(found, wanted, size) == 0) break;
    }
    return position;
}
