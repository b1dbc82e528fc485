#include "order/ranges.h"

int64_t hr_ranges_total(const hr_bytes *list) {
    if (list->size == 0) return 0;
    const hr_position_range *last = hr_ranges_begin(list) + hr_ranges_size(list) - 1;
    return last->before + last->count;
}

hr_status hr_ranges_add(hr_bytes *list, int64_t first, int64_t count, hr_error *err) {
    if (count == 0) return HR_OK;
    hr_position_range *last =
        list->size ? (hr_position_range *)(list->data + list->size) - 1 : NULL;
    if (last && last->first + last->count == first) {
        last->count += count;
        return HR_OK;
    }
    hr_position_range added = {first, count, hr_ranges_total(list)};
    return hr_bytes_append(list, &added, sizeof added, err);
}

/* The consecutive positions that start at `offset`, but no more than `count` of them. */
static hr_position_range part_at(const hr_bytes *list, int64_t offset, int64_t count) {
    const hr_position_range *found = hr_ranges_begin(list);
    for (size_t size = hr_ranges_size(list); size > 1; size -= size / 2)
        if (found[size / 2].before <= offset) found += size / 2;
    int64_t into = offset - found->before;
    int64_t left = found->count - into;
    return (hr_position_range){found->first + into, left < count ? left : count, offset};
}

hr_status hr_ranges_copy(hr_bytes *list, const hr_bytes *from, int64_t offset, int64_t count,
                         int64_t shift, hr_error *err) {
    for (int64_t done = 0; done < count;) {
        hr_position_range part = part_at(from, offset + done, count - done);
        HR_TRY(hr_ranges_add(list, part.first + shift, part.count, err));
        done += part.count;
    }
    return HR_OK;
}

void hr_ranges_read(const hr_bytes *list, int64_t offset, int64_t count, int64_t *positions) {
    for (int64_t done = 0; done < count;) {
        hr_position_range part = part_at(list, offset + done, count - done);
        for (int64_t i = 0; i < part.count; i++) positions[done++] = part.first + i;
    }
}
