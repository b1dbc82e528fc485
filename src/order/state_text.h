/* The subset of JSON in which states are written. The parser takes any spacing, and any order of
 * members. Each hr_accept function moves `at` past what it has accepted. */
#ifndef HR_ORDER_STATE_TEXT_H
#define HR_ORDER_STATE_TEXT_H

#include "base/bytes.h"

#include <stdbool.h>
#include <stdint.h>

bool hr_accept(const char **at, const char *token);

/* A member's name, and its colon. */
bool hr_accept_name(const char **at, const char *name);

bool hr_accept_number(const char **at, uint64_t *value);

/* Writes a string without its escapes, and a zero byte. It must fit in `room` bytes. */
bool hr_accept_string(const char **at, char *string, size_t room);

/* Reads a whole text, which is one object. Returns HR_DATA if it is damaged, or if its version is
 * later than `version`. */
hr_status hr_state_text_parse(const char *text, size_t max_size, uint64_t version,
                              bool (*accept_member)(const char **at, void *state), void *state,
                              hr_error *err);

/* Appends a string in quotes. It takes at most 6 bytes for each of the string's, and 2 more. */
void hr_state_text_print_string(hr_bytes *text, const char *string);

/* These return HR_DATA. */
hr_status hr_state_fail_checksum(hr_error *err);
hr_status hr_state_fail_range(hr_error *err);
hr_status hr_state_fail_mismatch(const char *meaning, uint64_t saved, uint64_t ours, hr_error *err);

#endif
