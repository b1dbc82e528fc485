/* A map from values, as bytes, to codes. A zeroed one is empty. Any number of threads may read. */
#ifndef HR_FIELDS_VOCABULARY_H
#define HR_FIELDS_VOCABULARY_H

#include "base/bytes.h"
#include "table/array.h"

typedef struct hr_word {
    size_t start; /* in the text */
    size_t size;
    int64_t code;
} hr_word;

typedef struct hr_vocabulary {
    struct hr_word_slot *slots;
    size_t n_slots; /* a power of two, and at least twice the count */
    size_t count;
    hr_bytes words; /* of hr_word, in the order in which they were added */
    hr_bytes text;
} hr_vocabulary;

static inline hr_word *hr_vocabulary_words(const hr_vocabulary *vocabulary) {
    return (hr_word *)vocabulary->words.data;
}

static inline hr_value hr_vocabulary_value(const hr_vocabulary *vocabulary, const hr_word *word) {
    return (hr_value){word->size ? vocabulary->text.data + word->start : "", word->size};
}

/* A value that is there already keeps its code. */
hr_status hr_vocabulary_add(hr_vocabulary *vocabulary, hr_value value, int64_t code, hr_error *err);

/* NULL if it is not there. */
const int64_t *hr_vocabulary_find(const hr_vocabulary *vocabulary, hr_value value);

void hr_vocabulary_free(hr_vocabulary *vocabulary);

#endif
