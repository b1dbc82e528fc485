/* A map from values, as bytes, to codes. A zeroed one is empty. Any number of threads may read. */
#ifndef HR_FIELDS_VOCABULARY_H
#define HR_FIELDS_VOCABULARY_H

#include "base/bytes.h"
#include "table/array.h"

/* A value and its code. They are adjacent, so that a lookup seldom misses the CPU's cache twice. */
typedef struct hr_word {
    int64_t code;
    size_t size;
    char data[];
} hr_word;

typedef struct hr_vocabulary {
    struct hr_word_slot *slots;
    size_t n_slots; /* a power of two, and at least twice the count */
    size_t count;
    hr_bytes words; /* each hr_word, in the order in which they were added */
} hr_vocabulary;

enum {
    HR_VOCABULARY_GROUP = 32,
};

/* A value that is there already keeps its code. */
hr_status hr_vocabulary_add(hr_vocabulary *vocabulary, hr_value value, int64_t code, hr_error *err);

/* Adds up to HR_VOCABULARY_GROUP values, faster than one at a time. The code of a new value is the
 * number of values that were there before it. */
hr_status hr_vocabulary_add_group(hr_vocabulary *vocabulary, const hr_value *values, size_t count,
                                  hr_error *err);

/* The word that was added after this one, or the first if `word` is NULL. NULL after the last. */
hr_word *hr_vocabulary_next(const hr_vocabulary *vocabulary, const hr_word *word);

/* NULL if it is not there. */
const int64_t *hr_vocabulary_find(const hr_vocabulary *vocabulary, hr_value value);

void hr_vocabulary_free(hr_vocabulary *vocabulary);

#endif
