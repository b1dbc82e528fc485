/* Compresses an array's chunks with each library, and reads ranges of it. Often some bytes are
 * damaged first. The read may then be refused, but it must stay within its memory. */
#include "compressed.h"
#include "input.h"
#include "target.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))

enum {
    MOST_CHUNKS = 3,
    MOST_CHUNK_ROWS = 1024,
    MOST_BYTES = MOST_CHUNKS * MOST_CHUNK_ROWS * 8,
};

int64_t fuzzed_batches;

static char stored[3 * MOST_BYTES];
static int64_t stored_size;

static hr_status fetch(void *context, int64_t chunk, int64_t offset, int64_t size, void *to,
                       hr_error *err) {
    (void)context, (void)chunk;
    if (size > stored_size - offset) return hr_fail(err, HR_DATA, "there are too few bytes");
    memcpy(to, stored + offset, (size_t)size);
    return HR_OK;
}

static packing draw_packing(size_t number_size) {
    static const uint64_t compressors[] = {0,        HR_DEFLATED, HR_GZIP, HR_ZSTD,
                                           HR_BLOSC, HR_BLOSC,    HR_BLOSC};
    static const char *const inner[] = {"blosclz", "lz4", "zstd"};
    packing how = {.compressor = compressors[draw(COUNT(compressors))]};
    how.inner = inner[draw(COUNT(inner))];
    how.level = draw(4) != 0;
    how.shuffle = draw(3);
    how.item_size = draw(4) ? number_size : 1 + (size_t)draw(20);
    how.block_size = 128 + (size_t)draw(200);
    return how;
}

static void damage(hr_stored_chunk *chunk) {
    size_t size = (size_t)chunk->size;
    size_t at = (size_t)draw(draw(2) ? 32 : 256); /* headers are at the start */
    if (draw(4) == 0) at = at * size / 256;
    switch (draw(8)) {
    case 0: chunk->size = (int64_t)at + 1; break;
    case 1: chunk->filters = (uint64_t)draw(64); break;
    default: stored[chunk->offset + (int64_t)(at % size)] = (char)draw(256); break;
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const hr_type types[] = {HR_UINT8, HR_UINT16, HR_FLOAT32, HR_INT64};
    static char numbers[MOST_BYTES];
    input = data;
    left = size;
    stored_size = 0;
    int power = draw(COUNT(types));
    size_t number_size = (size_t)1 << power;
    hr_stored_chunk chunks[MOST_CHUNKS];
    uint32_t crc32s[MOST_CHUNKS];
    hr_stored_array array = {sizeof array, types[power], .chunks = chunks, .fetch = fetch};
    array.chunk_rows = 1 + 4 * (int64_t)draw(MOST_CHUNK_ROWS / 4);
    array.n_chunks = 1 + draw(MOST_CHUNKS);
    array.rows = array.chunk_rows * array.n_chunks - draw((size_t)array.chunk_rows);
    array.crc32s = draw(8) == 1 ? crc32s : NULL;
    size_t chunk_size = (size_t)array.chunk_rows * number_size;
    size_t period = 1 + (size_t)draw(40);
    for (size_t i = 0; i < chunk_size * (size_t)array.n_chunks; i++)
        numbers[i] = (char)(i / period + i % 3);
    for (int64_t n = 0; n < array.n_chunks; n++) {
        packing how = draw_packing(number_size);
        char *to = stored + stored_size;
        size_t made = compress_chunk(how, to, numbers + (size_t)n * chunk_size, chunk_size);
        chunks[n] = (hr_stored_chunk){stored_size, (int64_t)made, how.compressor};
        crc32s[n] = (uint32_t)crc32(0, (const Bytef *)to, (uInt)made);
        stored_size += (int64_t)made;
    }
    int faults = draw(2) ? draw(5) : 0;
    for (int i = 0; i < faults; i++) damage(&chunks[draw((size_t)array.n_chunks)]);

    hr_stored_range ranges[4];
    size_t total = 0;
    for (hr_stored_range *range = ranges; range < ranges + COUNT(ranges); range++) {
        range->first = array.rows * draw(256) / 256;
        range->count = (array.rows - range->first) * draw(256) / 255 / (1 + draw(8));
        total += (size_t)range->count * number_size;
    }
    char *found = malloc(total ? total : 1);
    hr_error err;
    hr_status status = hr_stored_read(&array, ranges, COUNT(ranges), found, &err);
    require(status == HR_OK || (faults && status == HR_DATA), err.message);
    const char *next = found;
    for (size_t i = 0; !faults && i < COUNT(ranges);
         next += (size_t)ranges[i++].count * number_size) {
        const char *expected = numbers + (size_t)ranges[i].first * number_size;
        require(memcmp(next, expected, (size_t)ranges[i].count * number_size) == 0,
                "a range is wrong");
        fuzzed_batches++;
    }
    free(found);
    return 0;
}
