#include "fields/vocabulary.h"

#include "base/by_size.h"
#include "base/random.h"

#include <stdlib.h>

enum {
    MOST_CACHED_SLOTS = 1 << 13, /* a smaller table stays in the CPU's cache */
};

typedef struct hr_word_slot {
    uint64_t hash; /* 0 in an empty slot */
    size_t start;  /* of its word */
} word_slot;

static inline hr_word *word_at(const hr_vocabulary *self, size_t start) {
    return (hr_word *)(self->words.data + start);
}

static size_t word_bytes(size_t size) {
    return hr_round_up(sizeof(hr_word) + size, _Alignof(hr_word));
}

static inline uint64_t read_piece(const char *at, size_t size) {
    uint64_t piece = 0;
    memcpy(&piece, at, size);
    return piece;
}

/* Values are read in pieces of 8 bytes. The last piece overlaps the one before it, which avoids a
 * loop over single bytes. */
static inline uint64_t last_piece(const char *data, size_t size) {
    if (size >= 8) return read_piece(data + size - 8, 8);
    if (size >= 4) return read_piece(data, 4) << 32 | read_piece(data + size - 4, 4);
    if (size == 0) return 0;
    return read_piece(data, 1) << 16 | read_piece(data + size / 2, 1) << 8 |
           read_piece(data + size - 1, 1);
}

static inline uint64_t hash_of(hr_value value) {
    uint64_t hash = value.size * 0x9e3779b97f4a7c15U;
    for (size_t at = 0; at + 8 < value.size; at += 8)
        hash = hr_mix(hash ^ read_piece(value.data + at, 8));
    return hr_mix(hash ^ last_piece(value.data, value.size)) | UINT64_C(1) << 63;
}

static inline bool is_same(const hr_word *word, hr_value value) {
    if (word->size != value.size) return false;
    for (size_t at = 0; at + 8 < value.size; at += 8)
        if (read_piece(word->data + at, 8) != read_piece(value.data + at, 8)) return false;
    return last_piece(word->data, value.size) == last_piece(value.data, value.size);
}

/* The value's slot, or the empty one where it belongs. */
HR_ALWAYS_INLINE word_slot *slot_of(const hr_vocabulary *self, hr_value value, uint64_t hash) {
    for (size_t i = hash;; i++) {
        word_slot *slot = &self->slots[i & (self->n_slots - 1)];
        if (slot->hash == 0 || (slot->hash == hash && is_same(word_at(self, slot->start), value)))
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

static hr_status fill_slot(hr_vocabulary *self, word_slot *slot, uint64_t hash, hr_value value,
                           int64_t code, hr_error *err) {
    size_t start = self->words.size;
    hr_word *word = hr_bytes_extend(&self->words, word_bytes(value.size));
    if (!word) return hr_fail_memory(err, "categories");
    word->code = code;
    word->size = value.size;
    memcpy(word->data, value.data, value.size);
    *slot = (word_slot){hash, start};
    self->count++;
    return HR_OK;
}

hr_status hr_vocabulary_add(hr_vocabulary *vocabulary, hr_value value, int64_t code,
                            hr_error *err) {
    if (2 * vocabulary->count >= vocabulary->n_slots) HR_TRY(grow(vocabulary, err));
    uint64_t hash = hash_of(value);
    word_slot *slot = slot_of(vocabulary, value, hash);
    return slot->hash ? HR_OK : fill_slot(vocabulary, slot, hash, value, code, err);
}

/* Lets the cache misses of a group overlap: first those of the slots, then those of the words. */
HR_ALWAYS_INLINE void prefetch(const hr_vocabulary *self, const uint64_t *hashes, size_t count) {
    size_t mask = self->n_slots - 1;
    for (size_t i = 0; i < count; i++) __builtin_prefetch(&self->slots[hashes[i] & mask]);
    for (size_t i = 0; i < count; i++) {
        const hr_word *word = word_at(self, self->slots[hashes[i] & mask].start);
        __builtin_prefetch(word);
        __builtin_prefetch(word->data);
    }
}

hr_status hr_vocabulary_add_group(hr_vocabulary *vocabulary, const hr_value *values, size_t count,
                                  hr_error *err) {
    while (2 * (vocabulary->count + count) > vocabulary->n_slots) HR_TRY(grow(vocabulary, err));
    uint64_t hashes[HR_VOCABULARY_GROUP];
    for (size_t i = 0; i < count; i++) hashes[i] = hash_of(values[i]);
    if (vocabulary->n_slots > MOST_CACHED_SLOTS) prefetch(vocabulary, hashes, count);
    for (size_t i = 0; i < count; i++) {
        word_slot *slot = slot_of(vocabulary, values[i], hashes[i]);
        if (slot->hash) continue;
        HR_TRY(fill_slot(vocabulary, slot, hashes[i], values[i], (int64_t)vocabulary->count, err));
    }
    return HR_OK;
}

hr_word *hr_vocabulary_next(const hr_vocabulary *vocabulary, const hr_word *word) {
    const hr_bytes *words = &vocabulary->words;
    size_t start = word ? (size_t)((const char *)word - words->data) + word_bytes(word->size) : 0;
    return start < words->size ? word_at(vocabulary, start) : NULL;
}

const int64_t *hr_vocabulary_find(const hr_vocabulary *vocabulary, hr_value value) {
    const word_slot *slot = vocabulary->count ? slot_of(vocabulary, value, hash_of(value)) : NULL;
    return slot && slot->hash ? &word_at(vocabulary, slot->start)->code : NULL;
}

void hr_vocabulary_free(hr_vocabulary *vocabulary) {
    free(vocabulary->slots);
    hr_bytes_free(&vocabulary->words);
    *vocabulary = (hr_vocabulary){0};
}
