#include "codecs/picture.h"

#include <string.h>

enum {
    TIFF_HEADER = 8,
    ENTRY = 12, /* a tag and a type of two bytes, then a count and a value of four */
    ORIENTATION = 0x112,
    TYPE_LONG = 4,
};

static size_t number_at(const uint8_t *tiff, size_t at, size_t size) {
    size_t number = 0;
    for (size_t i = 0; i < size; i++)
        number = number << 8 | tiff[at + (*tiff == 'M' ? i : size - 1 - i)];
    return number;
}

int hr_exif_orientation(const uint8_t *data, size_t size) {
    static const char prefix[] = "Exif\0";
    if (size >= sizeof prefix && memcmp(data, prefix, sizeof prefix) == 0) {
        data += sizeof prefix;
        size -= sizeof prefix;
    }
    if (size < TIFF_HEADER || (memcmp(data, "II*\0", 4) != 0 && memcmp(data, "MM\0*", 4) != 0))
        return 0;
    size_t at = number_at(data, 4, 4);
    if (at > size - 2) return 0;
    size_t entries = number_at(data, at, 2);
    for (at += 2; entries-- && size - at >= ENTRY; at += ENTRY) {
        if (number_at(data, at, 2) != ORIENTATION) continue;
        size_t value = number_at(data, at + 8, number_at(data, at + 2, 2) == TYPE_LONG ? 4 : 2);
        return value <= 8 ? (int)value : 0;
    }
    return 0;
}
