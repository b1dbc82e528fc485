#include "fields/vocabulary.h"

#include "base/random.h"

#include <stdlib.h>

typedef struct hr_word_slot {
    uint64_t hash; /* 0 in an empty slot */
    size_t word;
} word_slot;

static inline uint64_t read_piece(const char *at, size_t size) {
    uint64_t piece = 0;
    memcpy(&piece, at, size);
    return piece;
}

/* The last piece overlaps the one before it, which avoids a loop over single bytes. */
static inline uint64_t hash_of(hr_value value) {
    const char *data = value.data;
    size_t size = value.size;
    uint64_t hash = size * 0x9e3779b97f4a7c15U;
    for (size_t at = 0; at + 8 < size; at += 8) hash = hr_mix(hash ^ read_piece(data + at, 8));
    if (size >= 8)
        hash ^= read_piece(data + size - 8, 8);
    else if (size >= 4)
        hash ^= read_piece(data, 4) << 32 | read_piece(data + size - 4, 4);
    else if (size)
        hash ^= read_piece(data, 1) << 16 | read_piece(data + size / 2, 1) << 8 |
                read_piece(data + size - 1, 1);
    return hr_mix(hash) | UINT64_C(1) << 63;
}

/* The value's slot, or the empty one where it belongs. */
static inline word_slot *slot_of(const hr_vocabulary *self, hr_value value, uint64_t hash) {
    for (size_t i = hash;; i++) {
        word_slot *slot = &self->slots[i & (self->n_slots - 1)];
        if (slot->hash == 0) return slot;
        if (slot->hash != hash) continue;
        hr_value known = hr_vocabulary_value(self, &hr_vocabulary_words(self)[slot->word]);
        if (known.size == value.size && memcmp(known.data, value.data, value.size) == 0)
            return slot;
    }
}

static hr_status grow(hr_vocabulary *self, hr_error *err) {
    size_t n_slots = self->n_slots ? 2 * self->n_slots : 16;
    word_slot *slots = calloc(n_slots, sizeof *slots);
    if (!slots) return hr_fail_memory(err, "categories");
    for (size_t old = 0; old < self->n_slots; old++) {
        size_t i = self->slots[old].hash;
        if (i == 0) continue;
        while (slots[i & (n_slots - 1)].hash) i++;
        slots[i & (n_slots - 1)] = self->slots[old];
    }
    free(self->slots);
    self->slots = slots;
    self->n_slots = n_slots;
    return HR_OK;
}

hr_status hr_vocabulary_add(hr_vocabulary *vocabulary, hr_value value, int64_t code,
                            hr_error *err) {
    if (2 * vocabulary->count >= vocabulary->n_slots) HR_TRY(grow(vocabulary, err));
    uint64_t hash = hash_of(value);
    word_slot *slot = slot_of(vocabulary, value, hash);
    if (slot->hash) return HR_OK;
    hr_word word = {vocabulary->text.size, value.size, code};
    HR_TRY(hr_bytes_append(&vocabulary->text, value.data, value.size, err));
    HR_TRY(hr_bytes_append(&vocabulary->words, &word, sizeof word, err));
    *slot = (word_slot){hash, vocabulary->count++};
    return HR_OK;
}

const int64_t *hr_vocabulary_find(const hr_vocabulary *vocabulary, hr_value value) {
    const word_slot *slot = vocabulary->count ? slot_of(vocabulary, value, hash_of(value)) : NULL;
    return slot && slot->hash ? &hr_vocabulary_words(vocabulary)[slot->word].code : NULL;
}

void hr_vocabulary_free(hr_vocabulary *vocabulary) {
    free(vocabulary->slots);
    hr_bytes_free(&vocabulary->words);
    hr_bytes_free(&vocabulary->text);
    *vocabulary = (hr_vocabulary){0};
}
