#include "formats/stored.h"

#include "base/by_size.h"
#include "base/options.h"
#include "codecs/inflate.h"

#include <inttypes.h>
#include <string.h>

#define MOST_BYTES (INT64_C(1) << 60)

/* Some rows of one chunk. */
typedef struct piece {
    int64_t number;
    size_t first; /* among the chunk's rows */
    size_t count;
    size_t columns; /* that are within the array */
} piece;

static int64_t chunks_over(int64_t length, int64_t step) {
    return length ? (length - 1) / step + 1 : 0;
}

static hr_status check_chunks(hr_reader *self, hr_error *err) {
    hr_stored_array *array = &self->array;
    if (!array->chunk_rows) array->chunk_rows = array->rows ? array->rows : 1;
    if (!array->chunk_columns) array->chunk_columns = array->columns;
    int64_t most = MOST_BYTES / (int64_t)self->number_size;
    HR_TRY(hr_check_range("chunk_columns", array->chunk_columns, 1, most, err));
    HR_TRY(hr_check_range("chunk_rows", array->chunk_rows, 1, most / array->chunk_columns, err));
    self->across = chunks_over(array->columns, array->chunk_columns);
    int64_t wanted = self->across * chunks_over(array->rows, array->chunk_rows);
    if (array->folder && !array->file_of) return hr_fail(err, HR_INVALID, "folder needs file_of");
    if (array->n_chunks == wanted && (array->chunks || !wanted)) return HR_OK;
    return hr_fail(err, HR_INVALID, "the array needs %" PRId64 " chunks", wanted);
}

hr_status hr_reader_open(hr_reader *reader, const hr_stored_array *array, hr_error *err) {
    *reader = (hr_reader){.held = -1};
    hr_stored_array *ours = &reader->array;
    HR_TRY(hr_options_read(ours, sizeof *ours, array, "hr_stored_array", err));
    if (ours->type < HR_INT8 || ours->type > HR_FLOAT64)
        return hr_fail(err, HR_INVALID, "a stored array's type must be numeric");
    reader->number_size = hr_types[ours->type].size;
    if (!ours->columns) ours->columns = 1;
    HR_TRY(hr_check_range("columns", ours->columns, 1, INT32_MAX, err));
    reader->row_size = (size_t)ours->columns * reader->number_size;
    HR_TRY(hr_check_range("rows", ours->rows, 0, MOST_BYTES / (int64_t)reader->row_size, err));
    return ours->read ? HR_OK : check_chunks(reader, err);
}

/* Whole rows without filters go straight to where they are wanted. */
static hr_status read_directly(hr_reader *self, piece part, char *to, hr_error *err) {
    int64_t offset =
        self->array.chunks[part.number].offset + (int64_t)(part.first * self->row_size);
    size_t done;
    hr_status status = hr_chunk_file_read(&self->file, &self->array, part.number, offset,
                                          part.count * self->row_size, to, &done, err);
    if (status != HR_OK && done < part.count * self->row_size)
        self->failed_row += (int64_t)(done / self->row_size);
    return status;
}

static uint64_t compressor_of(const hr_stored_chunk *chunk) {
    return chunk->filters & ~(uint64_t)HR_SHUFFLED;
}

/* size: of the chunk when it is not compressed. */
static hr_status hold(hr_reader *self, int64_t number, size_t size, hr_error *err) {
    const hr_stored_array *array = &self->array;
    const hr_stored_chunk *chunk = &array->chunks[number];
    if (self->held == number) return HR_OK;
    if (size > HR_MAX_CHUNK_BYTES)
        return hr_fail(err, HR_DATA, "its chunks have %zu bytes, but the limit is 1 GiB", size);
    self->held = -1;
    self->decoded = (hr_byte_span){0};
    self->packed.size = self->plain.size = 0;
    if (!hr_bytes_extend(&self->packed, (size_t)chunk->size) ||
        (compressor_of(chunk) && !hr_bytes_extend(&self->plain, size)))
        return hr_fail_memory(err, "a chunk");
    size_t done;
    HR_TRY(hr_chunk_file_read(&self->file, array, number, chunk->offset, self->packed.size,
                              self->packed.data, &done, err));
    if (array->crc32s)
        HR_TRY(hr_check_crc32(self->packed.data, self->packed.size, array->crc32s[number], err));
    self->held = number;
    return HR_OK;
}

/* Puts those bytes of the held chunk in `plain`. */
static hr_status decode(hr_reader *self, hr_byte_span wanted, hr_error *err) {
    hr_byte_span before = self->decoded;
    bool continues = before.first <= wanted.first && wanted.first <= before.end;
    if (continues && wanted.end <= before.end) return HR_OK;
    if (continues) wanted.first = before.end;
    self->decoded = (hr_byte_span){0};
    HR_TRY(hr_decompress(compressor_of(&self->array.chunks[self->held]), &self->packed,
                         &self->plain, &wanted, err));
    if (continues && before.first < wanted.first) wanted.first = before.first;
    self->decoded = wanted;
    return HR_OK;
}

static bool is_sound(const hr_stored_chunk *chunk, size_t size) {
    if (chunk->offset < 0 || chunk->offset > MOST_BYTES || chunk->size < 0) return false;
    /* Deflate shrinks by 1,032 times at most. Each compressor adds little where it cannot. */
    bool is_small = (size_t)chunk->size <= 2 * size + 1024;
    switch (compressor_of(chunk)) {
    case 0: return (size_t)chunk->size == size;
    case HR_DEFLATED:
    case HR_GZIP: return is_small && (size_t)chunk->size >= size / 1032;
    case HR_ZSTD:
    case HR_BLOSC: return is_small;
    default: return false;
    }
}

HR_ALWAYS_INLINE void repeat(char *to, const uint8_t *number, size_t count, size_t size) {
    uint64_t copy; /* which no store can alias */
    memcpy(&copy, number, sizeof copy);
    for (size_t i = 0; i < count; i++) memcpy(to + i * size, &copy, size);
}

static hr_status read_piece(hr_reader *self, piece part, char *to, hr_error *err) {
    const hr_stored_array *array = &self->array;
    const hr_stored_chunk *chunk = &array->chunks[part.number];
    size_t size = self->number_size;
    size_t stride = (size_t)array->chunk_columns;
    size_t total = (size_t)array->chunk_rows * stride;
    bool is_shuffled = chunk->filters & HR_SHUFFLED;
    hr_byte_span wanted = {part.first * stride * size, (part.first + part.count) * stride * size};
    if (chunk->size && !is_sound(chunk, total * size))
        return hr_fail(err, HR_DATA, "the offset or the size of its chunk is damaged");
    HR_TRY(hr_chunk_file_open(&self->file, array, part.number, err));
    if (array->chunk_columns == array->columns) { /* then the rows lie end to end on both sides */
        if (chunk->size && !chunk->filters && !array->crc32s)
            return read_directly(self, part, to, err);
        part.columns *= part.count;
        part.count = 1;
    }
    if (chunk->size) HR_TRY(hold(self, part.number, total * size, err));
    if (chunk->size && compressor_of(chunk))
        HR_TRY(decode(self, is_shuffled ? (hr_byte_span){0, total * size} : wanted, err));
    const char *numbers = compressor_of(chunk) ? self->plain.data : self->packed.data;
    for (size_t row = part.first; row < part.first + part.count; row++, to += self->row_size) {
        if (chunk->size == 0)
            HR_BY_SIZE(size, repeat, to, array->fill, part.columns);
        else if (is_shuffled)
            hr_unshuffle(to, numbers, total, row * stride, part.columns, size);
        else
            memcpy(to, numbers + row * stride * size, part.columns * size);
    }
    return HR_OK;
}

/* The part of a range that is in one column of chunks. */
static hr_status read_strip(hr_reader *self, int64_t strip, hr_stored_range range, char *to,
                            hr_error *err) {
    const hr_stored_array *array = &self->array;
    int64_t column = strip * array->chunk_columns;
    int64_t columns = array->columns - column;
    if (columns > array->chunk_columns) columns = array->chunk_columns;
    to += (size_t)column * self->number_size;
    for (int64_t row = range.first, end = row + range.count, count; row < end; row += count) {
        int64_t first = row % array->chunk_rows;
        count = array->chunk_rows - first < end - row ? array->chunk_rows - first : end - row;
        self->failed_row = row;
        piece part = {row / array->chunk_rows * self->across + strip, (size_t)first, (size_t)count,
                      (size_t)columns};
        hr_status status =
            read_piece(self, part, to + (size_t)(row - range.first) * self->row_size, err);
        if (status != HR_OK && array->file_of)
            hr_error_prefix(err, "%s", array->file_of(array->context, part.number).name);
        HR_TRY(status);
    }
    return HR_OK;
}

hr_status hr_reader_read(hr_reader *reader, const hr_stored_range *ranges, size_t n_ranges,
                         char *to, hr_error *err) {
    const hr_stored_array *array = &reader->array;
    for (int64_t strip = 0; strip < (array->read ? 1 : reader->across); strip++) {
        char *at = to;
        for (size_t i = 0; i < n_ranges; at += (size_t)ranges[i++].count * reader->row_size) {
            reader->failed_row = ranges[i].first;
            if (!array->read)
                HR_TRY(read_strip(reader, strip, ranges[i], at, err));
            else if (ranges[i].count)
                HR_TRY(array->read(array->context, ranges[i].first, ranges[i].count, at, err));
        }
    }
    return HR_OK;
}

void hr_reader_close(hr_reader *reader) {
    hr_chunk_file_close(&reader->file);
    hr_bytes_free(&reader->packed);
    hr_bytes_free(&reader->plain);
}

hr_status hr_stored_read(const hr_stored_array *array, const hr_stored_range *ranges,
                         size_t n_ranges, void *to, hr_error *err) {
    if (n_ranges && (!ranges || !to))
        return hr_fail(err, HR_INVALID, "hr_stored_read needs ranges and a destination");
    hr_reader reader;
    HR_TRY(hr_reader_open(&reader, array, err));
    for (size_t i = 0; i < n_ranges; i++) {
        int64_t rows = reader.array.rows;
        HR_TRY(hr_check_range("a range's first", ranges[i].first, 0, rows, err));
        HR_TRY(hr_check_range("a range's count", ranges[i].count, 0, rows - ranges[i].first, err));
    }
    hr_status status = hr_reader_read(&reader, ranges, n_ranges, to, err);
    hr_reader_close(&reader);
    return status == HR_OK ? HR_OK : hr_context(err, status, "row %" PRId64, reader.failed_row);
}
