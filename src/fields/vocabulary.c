#include "fields/vocabulary.h"

#include "base/random.h"

#include <stdlib.h>

typedef struct hr_word {
    uint64_t hash; /* 0 in an empty slot */
    size_t start;
    size_t size;
    int64_t code;
} word;

static uint64_t hash_of(hr_value value) {
    uint64_t hash = value.size;
    uint64_t piece;
    size_t at = 0;
    for (; at + sizeof piece <= value.size; at += sizeof piece) {
        memcpy(&piece, value.data + at, sizeof piece);
        hash = hr_mix(hash ^ piece);
    }
    for (piece = 0; at < value.size; at++) piece = piece << 8 | (uint8_t)value.data[at];
    return hr_mix(hash ^ piece << 8) | UINT64_C(1) << 63;
}

/* The value's slot, or the empty one where it belongs. */
static word *slot_of(const hr_vocabulary *self, hr_value value, uint64_t hash) {
    for (size_t i = hash;; i++) {
        word *slot = &self->slots[i & (self->n_slots - 1)];
        if (slot->hash == 0 || (slot->hash == hash && slot->size == value.size &&
                                (value.size == 0 || memcmp(self->text.data + slot->start,
                                                           value.data, value.size) == 0)))
            return slot;
    }
}

static hr_status grow(hr_vocabulary *self, hr_error *err) {
    size_t n_slots = self->n_slots ? 2 * self->n_slots : 16;
    word *slots = calloc(n_slots, sizeof *slots);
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
    word *slot = slot_of(vocabulary, value, hash);
    if (slot->hash) return HR_OK;
    size_t start = vocabulary->text.size;
    HR_TRY(hr_bytes_append(&vocabulary->text, value.data, value.size, err));
    *slot = (word){hash, start, value.size, code};
    vocabulary->count++;
    return HR_OK;
}

const int64_t *hr_vocabulary_find(const hr_vocabulary *vocabulary, hr_value value) {
    const word *slot = vocabulary->count ? slot_of(vocabulary, value, hash_of(value)) : NULL;
    return slot && slot->hash ? &slot->code : NULL;
}

void hr_vocabulary_free(hr_vocabulary *vocabulary) {
    free(vocabulary->slots);
    hr_bytes_free(&vocabulary->text);
    *vocabulary = (hr_vocabulary){0};
}
