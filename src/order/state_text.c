#include "order/state_text.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    HIGH_SURROGATE = 0xd800,
    LOW_SURROGATE = 0xdc00,
    SURROGATE_BITS = 10,
};

bool hr_accept(const char **at, const char *token) {
    *at += strspn(*at, " \t\r\n");
    bool found = strncmp(*at, token, strlen(token)) == 0;
    if (found) *at += strlen(token);
    return found;
}

bool hr_accept_name(const char **at, const char *name) {
    char quoted[32];
    snprintf(quoted, sizeof quoted, "\"%s\"", name);
    const char *after = *at;
    bool found = hr_accept(&after, quoted) && hr_accept(&after, ":");
    if (found) *at = after;
    return found;
}

bool hr_accept_number(const char **at, uint64_t *value) {
    hr_accept(at, "");
    const char *start = *at;
    for (*value = 0; **at >= '0' && **at <= '9'; ++*at)
        if (__builtin_mul_overflow(*value, 10, value) ||
            __builtin_add_overflow(*value, **at - '0', value))
            return false;
    return *at != start && (*start != '0' || *at == start + 1);
}

/* An escape such as \u00e9. Returns its number, or 0 if there is none. */
static uint32_t accept_unit(const char **at) {
    char digits[5] = {0};
    if (strncmp(*at, "\\u", 2) != 0 || strspn(*at + 2, "0123456789abcdefABCDEF") < 4) return 0;
    memcpy(digits, *at + 2, 4);
    *at += 6;
    return (uint32_t)strtoul(digits, NULL, 16);
}

static bool is_surrogate(uint32_t unit, uint32_t first) {
    return unit >> SURROGATE_BITS == first >> SURROGATE_BITS;
}

/* Returns the code point of an escape, or 0 if it is not valid. */
static uint32_t accept_escape(const char **at) {
    static const char letters[] = "\"\\/bfnrt";
    const char *letter = (*at)[1] ? strchr(letters, (*at)[1]) : NULL;
    if (letter) {
        *at += 2;
        return (uint32_t)"\"\\/\b\f\n\r\t"[letter - letters];
    }
    uint32_t unit = accept_unit(at);
    if (!is_surrogate(unit, HIGH_SURROGATE)) return is_surrogate(unit, LOW_SURROGATE) ? 0 : unit;
    uint32_t low = accept_unit(at);
    if (!is_surrogate(low, LOW_SURROGATE)) return 0;
    return 0x10000 + ((unit - HIGH_SURROGATE) << SURROGATE_BITS) + (low - LOW_SURROGATE);
}

/* Returns the number of bytes, or 0 for the code point 0. */
static size_t encode_utf8(uint32_t point, char bytes[4]) {
    static const uint8_t leads[] = {0, 0, 0xc0, 0xe0, 0xf0};
    size_t size = (size_t)(point > 0) + (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
    for (size_t i = size; i > 1; point >>= 6) bytes[--i] = (char)(0x80 | (point & 0x3f));
    bytes[0] = (char)(leads[size] | point);
    return size;
}

bool hr_accept_string(const char **at, char *string, size_t room) {
    if (!hr_accept(at, "\"")) return false;
    size_t length = 0;
    for (size_t size; **at != '"'; length += size) {
        char bytes[4] = {**at};
        if ((uint8_t)**at < ' ') return false;
        if (**at == '\\') {
            size = encode_utf8(accept_escape(at), bytes);
        } else {
            size = 1;
            ++*at;
        }
        if (size == 0 || length + size >= room) return false;
        memcpy(string + length, bytes, size);
    }
    ++*at;
    string[length] = '\0';
    return true;
}

/* Searches the whole text, because a later version may put unknown members before this one. */
static uint64_t find_version(const char *text) {
    uint64_t version;
    for (const char *at = text; (at = strstr(at, "\"version\"")); at++)
        if (hr_accept_name(&at, "version")) return hr_accept_number(&at, &version) ? version : 0;
    return 0;
}

hr_status hr_state_text_parse(const char *text, size_t max_size, uint64_t version,
                              bool (*accept_member)(const char **at, void *state), void *state,
                              hr_error *err) {
    if (strnlen(text, max_size) == max_size)
        return hr_fail(err, HR_DATA, "the state is damaged: it has over %zu bytes", max_size);
    uint64_t found = find_version(text);
    if (found > version)
        return hr_fail(err, HR_DATA,
                       "the state has version %" PRIu64 ", and needs a headrace newer than %s",
                       found, hr_version());
    const char *at = text;
    bool is_valid = hr_accept(&at, "{");
    do is_valid = is_valid && accept_member(&at, state);
    while (is_valid && hr_accept(&at, ","));
    if (is_valid && hr_accept(&at, "}") && hr_accept(&at, "") && !*at) return HR_OK;
    return hr_fail(err, HR_DATA, "the state is damaged: it cannot be read at `%.24s`", at);
}

void hr_state_text_print_string(hr_bytes *text, const char *string) {
    hr_bytes_print(text, "\"");
    while (*string) {
        int plain = 0;
        while ((uint8_t)string[plain] >= ' ' && !strchr("\"\\", string[plain])) plain++;
        if (plain)
            hr_bytes_print(text, "%.*s", plain, string);
        else
            hr_bytes_print(text, "\\u%04x", (unsigned)*string);
        string += plain ? plain : 1;
    }
    hr_bytes_print(text, "\"");
}

hr_status hr_state_fail_checksum(hr_error *err) {
    return hr_fail(err, HR_DATA, "the state is damaged: its checksum does not match");
}

hr_status hr_state_fail_range(hr_error *err) {
    return hr_fail(err, HR_DATA, "the state is damaged: its position is out of range");
}

hr_status hr_state_fail_mismatch(const char *meaning, uint64_t saved, uint64_t ours,
                                 hr_error *err) {
    return hr_fail(err, HR_DATA,
                   "the state is from another order: its %s is %" PRIu64
                   ", and this loader's is %" PRIu64,
                   meaning, saved, ours);
}
