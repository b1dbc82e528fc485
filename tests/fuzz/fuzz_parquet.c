/* Indexes any bytes as a Parquet footer, and a sound footer with a few bytes changed. */
#include "input.h"
#include "parquet_footer.h"
#include "target.h"

#include "formats/parquet_footer.h"

#include <string.h>

int64_t fuzzed_batches;

static void move_groups(const uint8_t *groups, size_t size) {
    hr_parquet_moved moved = {0};
    hr_status status = hr_parquet_move_groups(groups, size, (uint8_t[]){1}, 1, &moved, NULL);
    require(status == HR_OK || status == HR_DATA, "an unexpected status");
    const int64_t *spans = (const int64_t *)moved.spans.data;
    for (size_t i = 0; status == HR_OK && i < moved.spans.size / sizeof *spans; i += 3)
        require(spans[i + 1] > 0 && spans[i + 1] <= spans[i + 2], "a bad span");
    hr_parquet_moved_free(&moved);
}

static void index_footer(const uint8_t *footer, size_t size) {
    hr_parquet_index index = {0};
    hr_status status = hr_parquet_index_footer(footer, size, &index, NULL);
    require(status == HR_OK || status == HR_DATA, "an unexpected status");
    const int64_t *bounds = (const int64_t *)index.groups.data;
    size_t count = index.groups.size / sizeof *bounds;
    if (status == HR_OK) {
        require(count >= 2 && bounds[0] > 0 && bounds[count - 1] < (int64_t)size, "bad bounds");
        for (size_t i = 1; i < count; i++) require(bounds[i - 1] < bounds[i], "an empty part");
        require(index.columns.size % (2 * sizeof(int64_t)) == 0, "half of a column");
        move_groups(footer + bounds[1], (size_t)(bounds[count - 1] - bounds[1]));
        fuzzed_batches++;
    }
    hr_parquet_index_free(&index);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    index_footer(data, size);
    move_groups(data, size);
    input = data;
    left = size;
    for (int round = 0; round < 8; round++) {
        uint8_t footer[sizeof SOUND_FOOTER];
        memcpy(footer, SOUND_FOOTER, sizeof footer);
        for (int changes = draw(4); changes; changes--) {
            int at = draw(sizeof footer);
            footer[at] = (uint8_t)draw(256);
        }
        index_footer(footer, sizeof footer);
    }
    return 0;
}
