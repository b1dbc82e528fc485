/* Reading JSON a token at a time. It accepts what Python's json module does, NaN and Infinity
 * included, if it is UTF-8.
 *
 * After a failure the functions read nothing more, so loops that call them end. */
#ifndef HR_FORMATS_JSON_SCANNER_H
#define HR_FORMATS_JSON_SCANNER_H

#include "base/bytes.h"
#include "table/array.h"

enum {
    HR_JSON_MAX_NESTING = 200,   /* Python must be able to parse and pickle the value */
    HR_JSON_MAX_DIGITS = 4300,   /* of an integer: Python's own limit */
    HR_JSON_MAX_LOOK_AHEAD = 12, /* how far past an error it may have read */
};

typedef enum hr_json_kind {
    HR_JSON_NONE, /* no token, since the scanner has failed */
    HR_JSON_NULL,
    HR_JSON_BOOL,
    HR_JSON_NUMBER,
    HR_JSON_STRING,
    HR_JSON_ARRAY,
    HR_JSON_OBJECT,
} hr_json_kind;

/* The flags of a token. */
enum {
    HR_JSON_TRUE = 1 << 0,
    HR_JSON_ESCAPES = 1 << 1,
    HR_JSON_SURROGATE = 1 << 2, /* half of a pair, which UTF-8 cannot hold */
    HR_JSON_NUL = 1 << 3,
    HR_JSON_MINUS = 1 << 4,
    HR_JSON_FLOAT = 1 << 5,       /* it is not written as an integer */
    HR_JSON_MANY_DIGITS = 1 << 6, /* more than `digits` can hold */
};

typedef struct hr_json_token {
    hr_json_kind kind;
    unsigned flags;
    hr_value text;   /* of a number, or between a string's quotes */
    uint64_t digits; /* a finite number is these, times ten to the exponent */
    int64_t exponent;
} hr_json_token;

/* Set `at`, `end` and `err`, and zero the rest. Free `key` afterwards. */
typedef struct hr_json_scanner {
    const char *at; /* after a failure, where the error is */
    const char *end;
    bool is_utf8; /* optional: it was checked before, so strings can be read faster */
    int depth;
    hr_status status;
    hr_error *err;
    hr_bytes key;
} hr_json_scanner;

/* Records a status, unless there is a failure already. Returns true if nothing has failed. */
static inline bool hr_json_check(hr_json_scanner *scanner, hr_status status) {
    if (scanner->status == HR_OK) scanner->status = status;
    return scanner->status == HR_OK;
}

/* Fails with HR_DATA, and is false. */
#define hr_json_refuse(scanner, ...)                                                               \
    ((scanner)->status == HR_OK &&                                                                 \
     hr_json_check(scanner, hr_fail((scanner)->err, HR_DATA, __VA_ARGS__)))

/* Skips white space, and returns the next byte without consuming it; -1 at the end. */
static inline int hr_json_peek(hr_json_scanner *scanner) {
    for (; scanner->at < scanner->end; scanner->at++) {
        unsigned char byte = (unsigned char)*scanner->at;
        if (byte > ' ' || (byte != ' ' && byte != '\n' && byte != '\r' && byte != '\t'))
            return byte;
    }
    return -1;
}

/* Also skips byte-order marks, which concatenated files may have between rows. */
int hr_json_peek_between_rows(hr_json_scanner *scanner);

/* Reads a scalar value, or the bracket that opens an array or an object. */
hr_json_kind hr_json_read(hr_json_scanner *scanner, hr_json_token *token);

/* These advance to the next value of the open array or object. `number` is its index, from 0. At
 * the end they read the closing bracket, and return false. A key's text has no escapes, and is
 * valid until the next key is read. */
bool hr_json_next_element(hr_json_scanner *scanner, size_t number);
bool hr_json_next_member(hr_json_scanner *scanner, size_t number, hr_json_token *key);

/* Checks a whole value, and returns its text. */
hr_value hr_json_skip(hr_json_scanner *scanner);

/* Appends a string's value. */
hr_status hr_json_append_string(const hr_json_token *string, hr_bytes *out, hr_error *err);

/* The nearest double. The thread's locale must be "C". */
double hr_json_to_double(const hr_json_token *number);

#endif
