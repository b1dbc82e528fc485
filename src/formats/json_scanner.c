#include "formats/json_scanner.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#define EACH_BYTE UINT64_C(0x0101010101010101)

static bool take_word(hr_json_scanner *self, const char *word) {
    size_t size = strlen(word);
    if ((size_t)(self->end - self->at) < size || memcmp(self->at, word, size) != 0) return false;
    self->at += size;
    return true;
}

int hr_json_peek_between_rows(hr_json_scanner *scanner) {
    int byte = hr_json_peek(scanner);
    while (byte == 0xEF && take_word(scanner, "\xEF\xBB\xBF")) byte = hr_json_peek(scanner);
    return byte;
}

/* The first quote, backslash or control character, or the end. Unless the text is known to be
 * UTF-8, it also stops at a byte outside ASCII. */
static const char *find_special(const char *at, const char *end, bool is_utf8) {
    uint64_t outside_ascii = is_utf8 ? 0 : EACH_BYTE * 0x80;
    for (uint64_t word; end - at >= 8; at += 8) {
        memcpy(&word, at, 8);
        /* A subtraction sets the top bit of a byte of ASCII only if it has to borrow. */
        uint64_t borrows = ((word ^ EACH_BYTE * '"') - EACH_BYTE) |
                           ((word ^ EACH_BYTE * '\\') - EACH_BYTE) | (word - EACH_BYTE * ' ');
        uint64_t found = (borrows & ~word & EACH_BYTE * 0x80) | (word & outside_ascii);
        if (found && __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__)
            return at + __builtin_ctzll(found) / 8;
        if (found) break;
    }
    uint8_t highest = is_utf8 ? 0xFF : 0x7F;
    while (at < end && *at != '"' && *at != '\\' && (uint8_t)*at >= ' ' && (uint8_t)*at <= highest)
        at++;
    return at;
}

/* The length of the UTF-8 sequence outside ASCII that begins here; 0 if there is none. */
static int utf8_length(const char *at, const char *end) {
    uint8_t bytes[4] = {0};
    if (end - at >= 4)
        memcpy(bytes, at, 4);
    else
        memcpy(bytes, at, (size_t)(end - at));
    uint32_t word = (uint32_t)bytes[0] << 24 | bytes[1] << 16 | bytes[2] << 8 | bytes[3];
    if ((word & 0xE0C00000) == 0xC0800000) return word >= 0xC2000000 ? 2 : 0;
    if ((word & 0xF0C0C000) == 0xE0808000)
        return word >= 0xE0A00000 && word >> 21 != 0xEDA0 >> 5 ? 3 : 0;
    if ((word & 0xF8C0C0C0) == 0xF0808080) return word >= 0xF0900000 && word < 0xF4900000 ? 4 : 0;
    return 0;
}

static bool is_digit(char byte) {
    return byte >= '0' && byte <= '9';
}

/* The value of \uXXXX; -1 for other text. */
static inline int32_t code_unit(const char *at, const char *end) {
    /* Each digit's value plus one. Branches would be slow: Python escapes all that is not ASCII. */
    static const uint8_t digits[256] = {
        ['0'] = 1,  ['1'] = 2,  ['2'] = 3,  ['3'] = 4,  ['4'] = 5,  ['5'] = 6,
        ['6'] = 7,  ['7'] = 8,  ['8'] = 9,  ['9'] = 10, ['A'] = 11, ['B'] = 12,
        ['C'] = 13, ['D'] = 14, ['E'] = 15, ['F'] = 16, ['a'] = 11, ['b'] = 12,
        ['c'] = 13, ['d'] = 14, ['e'] = 15, ['f'] = 16,
    };
    if (end - at < 6 || at[0] != '\\' || at[1] != 'u') return -1;
    uint32_t unit = 0;
    for (int i = 2; i < 6; i++) unit |= (digits[(uint8_t)at[i]] - 1U) << (20 - 4 * i);
    return unit > 0xFFFF ? -1 : (int32_t)unit;
}

/* Passes over the escape at *at, and returns its code point; -1 if it is invalid. */
static inline int32_t read_escape(const char **at, const char *end) {
    static const uint8_t meanings[256] = {
        ['"'] = '"',  ['\\'] = '\\', ['/'] = '/',  ['b'] = '\b',
        ['f'] = '\f', ['n'] = '\n',  ['r'] = '\r', ['t'] = '\t',
    };
    int32_t code = end - *at < 2 ? 0 : meanings[(uint8_t)(*at)[1]];
    if (code) return *at += 2, code;
    if ((code = code_unit(*at, end)) < 0) return -1;
    *at += 6;
    int32_t low = (code & 0xFC00) == 0xD800 ? code_unit(*at, end) : 0;
    if ((low & 0xFC00) != 0xDC00) return code;
    *at += 6;
    return 0x10000 + ((code & 0x3FF) << 10 | (low & 0x3FF));
}

static bool read_escapes(const char **at, const char *end, unsigned *flags) {
    *flags |= HR_JSON_ESCAPES;
    do {
        int32_t code = read_escape(at, end);
        if (code < 0) return false;
        if (code == 0) *flags |= HR_JSON_NUL;
        if (code >= 0xD800 && code <= 0xDFFF) *flags |= HR_JSON_SURROGATE;
    } while (*at < end && **at == '\\');
    return true;
}

/* Passes over what is special within a string, and returns its fault, if it has one. */
static const char *read_special(const char **at, const char *end, unsigned *flags) {
    if (*at == end || **at == '\n' || **at == '\r') return "the line is cut short within a string";
    if (**at == '\\') return read_escapes(at, end, flags) ? NULL : "invalid escape";
    if ((signed char)**at >= 0) return "a string has a control character without an escape";
    const char *past = *at;
    for (int length; (length = utf8_length(past, end));) past += length;
    if (past == *at) return "the text is not UTF-8";
    *at = past;
    return NULL;
}

static bool read_string(hr_json_scanner *self, hr_json_token *token) {
    const char *start = self->at + 1;
    const char *at = start;
    const char *end = self->end;
    const char *fault = NULL;
    unsigned flags = 0;
    while (!fault && ((at = find_special(at, end, self->is_utf8)) == end || *at != '"'))
        fault = read_special(&at, end, &flags);
    self->at = at;
    if (fault) return hr_json_refuse(self, "%s", fault);
    self->at++;
    token->flags = flags;
    token->text = (hr_value){start, (size_t)(at - start)};
    return true;
}

/* Appends them to the token's, and returns how many there were. */
static ptrdiff_t read_digits(hr_json_scanner *self, hr_json_token *token) {
    const char *start = self->at;
    const char *at = start;
    uint64_t digits = token->digits;
    for (; at < self->end && is_digit(*at); at++) {
        uint64_t digit = (uint64_t)(*at - '0');
        if (digits >= UINT64_MAX / 10 && digits > (UINT64_MAX - digit) / 10)
            token->flags |= HR_JSON_MANY_DIGITS;
        digits = digits * 10 + digit;
    }
    token->digits = digits;
    self->at = at;
    return at - start;
}

static bool take(hr_json_scanner *self, char byte) {
    if (self->at == self->end || *self->at != byte) return false;
    self->at++;
    return true;
}

static bool read_exponent(hr_json_scanner *self, hr_json_token *token) {
    bool is_negative = !take(self, '+') && take(self, '-');
    hr_json_token power = {0};
    ptrdiff_t count = read_digits(self, &power);
    if (count > 9)
        token->flags |= HR_JSON_MANY_DIGITS;
    else
        token->exponent += is_negative ? -(int64_t)power.digits : (int64_t)power.digits;
    return count > 0;
}

static bool read_number(hr_json_scanner *self, hr_json_token *token) {
    const char *start = self->at;
    if (take(self, '-')) token->flags = HR_JSON_MINUS;
    ptrdiff_t count = take(self, '0') ? 1 : read_digits(self, token);
    bool is_whole = count > 0;
    if (!is_whole) {
        if (!take_word(self, "Infinity") && (token->flags || !take_word(self, "NaN")))
            return hr_json_refuse(self, "expected a value");
        token->flags |= HR_JSON_FLOAT | HR_JSON_MANY_DIGITS;
        is_whole = true;
    } else if (take(self, '.')) {
        token->flags |= HR_JSON_FLOAT;
        token->exponent = -read_digits(self, token);
        is_whole = token->exponent < 0;
    }
    if (count > 0 && is_whole && (take(self, 'e') || take(self, 'E'))) {
        token->flags |= HR_JSON_FLOAT;
        is_whole = read_exponent(self, token);
    }
    /* A number at the very end may go on in text that is still to come. */
    if (!is_whole || self->at == self->end) return hr_json_refuse(self, "unfinished number");
    if (count > HR_JSON_MAX_DIGITS && !(token->flags & HR_JSON_FLOAT))
        return hr_json_refuse(self, "an integer has over %d digits", HR_JSON_MAX_DIGITS);
    token->text = (hr_value){start, (size_t)(self->at - start)};
    return true;
}

static bool open_bracket(hr_json_scanner *self) {
    if (self->depth == HR_JSON_MAX_NESTING)
        return hr_json_refuse(self, "values are nested over %d deep", HR_JSON_MAX_NESTING);
    self->depth++;
    self->at++;
    return true;
}

static bool read_word(hr_json_scanner *self, const char *word) {
    return take_word(self, word) || hr_json_refuse(self, "expected a value");
}

static hr_json_kind read_token(hr_json_scanner *self, hr_json_token *token) {
    switch (hr_json_peek(self)) {
    case '"': return read_string(self, token) ? HR_JSON_STRING : HR_JSON_NONE;
    case '[': return open_bracket(self) ? HR_JSON_ARRAY : HR_JSON_NONE;
    case '{': return open_bracket(self) ? HR_JSON_OBJECT : HR_JSON_NONE;
    case 'n': return read_word(self, "null") ? HR_JSON_NULL : HR_JSON_NONE;
    case 'f': return read_word(self, "false") ? HR_JSON_BOOL : HR_JSON_NONE;
    case 't':
        token->flags = HR_JSON_TRUE;
        return read_word(self, "true") ? HR_JSON_BOOL : HR_JSON_NONE;
    default: return read_number(self, token) ? HR_JSON_NUMBER : HR_JSON_NONE;
    }
}

hr_json_kind hr_json_read(hr_json_scanner *scanner, hr_json_token *token) {
    *token = (hr_json_token){0};
    if (scanner->status == HR_OK) token->kind = read_token(scanner, token);
    return token->kind;
}

static bool next(hr_json_scanner *self, size_t number, char closing) {
    if (self->status != HR_OK) return false;
    int byte = hr_json_peek(self);
    if (byte == closing) {
        self->at++;
        self->depth--;
        return false;
    }
    return number == 0 || take(self, ',') || hr_json_refuse(self, "expected ',' or '%c'", closing);
}

bool hr_json_next_element(hr_json_scanner *scanner, size_t number) {
    return next(scanner, number, ']');
}

bool hr_json_next_member(hr_json_scanner *scanner, size_t number, hr_json_token *key) {
    if (!next(scanner, number, '}')) return false;
    if (hr_json_peek(scanner) != '"')
        return hr_json_refuse(scanner, "expected a key in double quotes");
    if (!read_string(scanner, key)) return false;
    if (hr_json_peek(scanner) != ':') return hr_json_refuse(scanner, "expected ':'");
    scanner->at++;
    if (!(key->flags & HR_JSON_ESCAPES)) return true;
    scanner->key.size = 0;
    if (!hr_json_check(scanner, hr_json_append_string(key, &scanner->key, scanner->err)))
        return false;
    key->text = (hr_value){scanner->key.data, scanner->key.size};
    return true;
}

hr_value hr_json_skip(hr_json_scanner *scanner) {
    if (scanner->status == HR_OK) hr_json_peek(scanner);
    const char *start = scanner->at;
    hr_json_token token;
    hr_json_kind kind = hr_json_read(scanner, &token);
    for (size_t i = 0; kind == HR_JSON_ARRAY && hr_json_next_element(scanner, i); i++)
        hr_json_skip(scanner);
    for (size_t i = 0; kind == HR_JSON_OBJECT && hr_json_next_member(scanner, i, &token); i++)
        hr_json_skip(scanner);
    return (hr_value){start, (size_t)(scanner->at - start)};
}

static char *put_utf8(char *out, int32_t code) {
    if (code < 0x80) return *out = (char)code, out + 1;
    if (code < 0x800) {
        *out++ = (char)(0xC0 | code >> 6);
    } else if (code < 0x10000) {
        *out++ = (char)(0xE0 | code >> 12);
    } else {
        *out++ = (char)(0xF0 | code >> 18);
        *out++ = (char)(0x80 | (code >> 12 & 0x3F));
    }
    if (code >= 0x800) *out++ = (char)(0x80 | (code >> 6 & 0x3F));
    *out++ = (char)(0x80 | (code & 0x3F));
    return out;
}

hr_status hr_json_append_string(const hr_json_token *string, hr_bytes *out, hr_error *err) {
    const char *at = string->text.data;
    const char *end = at + string->text.size;
    char *to = hr_bytes_extend(out, string->text.size); /* no escape is shorter than its value */
    if (!to) return hr_fail_memory(err, "a JSON string");
    while (at < end) {
        if (*at == '\\') {
            to = put_utf8(to, read_escape(&at, end));
            continue;
        }
        size_t size = (size_t)(end - at);
        const char *escape = string->flags & HR_JSON_ESCAPES ? memchr(at, '\\', size) : NULL;
        if (escape) size = (size_t)(escape - at);
        memcpy(to, at, size);
        to += size;
        at += size;
    }
    out->size = (size_t)(to - out->data);
    return HR_OK;
}

double hr_json_to_double(const hr_json_token *number) {
    static const long double powers[] = {
        1e0L,  1e1L,  1e2L,  1e3L,  1e4L,  1e5L,  1e6L,  1e7L,  1e8L,  1e9L,
        1e10L, 1e11L, 1e12L, 1e13L, 1e14L, 1e15L, 1e16L, 1e17L, 1e18L, 1e19L,
        1e20L, 1e21L, 1e22L, 1e23L, 1e24L, 1e25L, 1e26L, 1e27L,
    };
    if (number->flags == HR_JSON_MINUS && number->digits == 0) return 0; /* the integer -0 */
    /* strtod would read on into "NaN(", and look for its end beyond the text. */
    if (number->text.data[0] == 'N') return NAN;
    int64_t power = llabs(number->exponent);
    /* strtod takes several times as long. With 64 bits both operands are exact, so `wide` is
     * rounded once. Rounding it again can only go wrong if it lies halfway between two doubles. */
    if (LDBL_MANT_DIG >= 64 && !(number->flags & HR_JSON_MANY_DIGITS) && power <= 27) {
        long double digits = (long double)number->digits;
        long double wide = number->exponent < 0 ? digits / powers[power] : digits * powers[power];
        double nearest = (double)wide;
        long double mirrored = wide + (wide - nearest);
        if (wide == nearest || mirrored != (double)mirrored)
            return number->flags & HR_JSON_MINUS ? -nearest : nearest;
    }
    return strtod(number->text.data, NULL);
}
