/* The steps that have no children, and copy the data. */
#include "base/by_size.h"
#include "fields/categories.h"
#include "fields/convert.h"
#include "fields/gather.h"

#include <inttypes.h>
#include <stdio.h>

enum {
    MOST_QUOTED = 60,
};

typedef struct quotation {
    char text[MOST_QUOTED + 3];
} quotation;

static quotation quote(const hr_arrow_type *type, hr_value value) {
    quotation said = {"its value"};
    int64_t whole;
    uint64_t large;
    double real;
    if (type->element == HR_UTF8)
        snprintf(said.text, sizeof said.text, "'%.*s'",
                 value.size < MOST_QUOTED ? (int)value.size : MOST_QUOTED, value.data);
    else if (type->layout != HR_NUMBERS)
        return said;
    else if (hr_convert(&whole, HR_INT64, value.data, type->element, 1))
        snprintf(said.text, sizeof said.text, "%" PRId64, whole);
    else if (hr_convert(&large, HR_UINT64, value.data, type->element, 1))
        snprintf(said.text, sizeof said.text, "%" PRIu64, large);
    else if (hr_convert(&real, HR_FLOAT64, value.data, type->element, 1))
        snprintf(said.text, sizeof said.text, "%.17g", real);
    return said;
}

static hr_status fail_as_missing(const hr_step *step, const char *what, hr_error *err) {
    return hr_fail(err, HR_DATA,
                   "it is %s, which %s cannot hold; give its field a fill, or a type of floats",
                   what, hr_types[step->to].name);
}

static hr_status write_code(const hr_step *step, hr_value value, char *to, hr_error *err) {
    static const int64_t null_code = -1;
    bool is_float = hr_types[step->from->element].kind == 'f';
    const int64_t *code =
        hr_vocabulary_find(&step->vocabulary, is_float ? hr_category_of(step->from, value) : value);
    if (!code && hr_value_is_nan(step->from, value)) {
        if (step->has_fill) return memcpy(to, step->fill, hr_types[step->to].size), HR_OK;
        code = &null_code;
    }
    if (!code && !step->has_unknown)
        return hr_fail(err, HR_DATA, "%s is not among the categories",
                       quote(step->from, value).text);
    if (!code) code = &step->unknown;
    if (hr_convert(to, step->to, code, HR_INT64, 1)) return HR_OK;
    return hr_fail(err, HR_DATA, "its code %" PRId64 " does not fit in %s", *code,
                   hr_types[step->to].name);
}

static hr_status write_decimal(const hr_step *step, hr_value value, char *to, hr_error *err) {
    int scale = step->from->scale;
    if (!hr_convert_decimal(to, step->to, value.data, value.size, scale))
        return hr_fail(err, HR_DATA,
                       "its decimal does not fit in %s; give its field another type, such as "
                       "uint64 for large ids or float64 to round it, or make it codes or text",
                       hr_types[step->to].name);
    if (!step->guards_digits) return HR_OK;
    double real;
    memcpy(&real, to, sizeof real);
    if (hr_decimal_is_kept(real, value.data, value.size, scale)) return HR_OK;
    return hr_fail(err, HR_DATA,
                   "its decimal, about %.17g, has more digits than float64 keeps; give its field "
                   "the type int64 if it is an id, or float64 to round it",
                   real);
}

static hr_status write_one(const hr_step *step, hr_value value, char *to, hr_error *err) {
    const hr_arrow_type *from = step->from;
    if (step->action == HR_ENCODE) return write_code(step, value, to, err);
    if (from->layout == HR_DECIMALS) return write_decimal(step, value, to, err);
    if (hr_convert_filling(to, step->to, value.data, from->element, 1,
                           step->fills_nan ? step->fill : NULL))
        return HR_OK;
    if (hr_value_is_nan(from, value)) return fail_as_missing(step, "NaN", err);
    return hr_fail(err, HR_DATA, "%s does not fit in %s", quote(from, value).text,
                   hr_types[step->to].name);
}

static hr_status write_each(const hr_step *step, const hr_run *run, char *to, hr_error *err) {
    for (int64_t i = 0; i < run->count; i++, to += hr_types[step->to].size)
        HR_TRY(write_one(step, hr_array_value(step->from, run->array, run->start + i), to, err));
    return HR_OK;
}

/* A run that cannot be converted at once goes value by value, which also finds a bad one. */
HR_ALWAYS_INLINE hr_status write_data(const hr_step *step, const hr_run *run, char *to,
                                      hr_error *err) {
    const hr_arrow_type *from = step->from;
    if (step->action == HR_COPY_NUMBERS && from->layout == HR_NUMBERS) {
        const char *values = hr_array_at(from, run->array, 1, run->start);
        size_t count = (size_t)run->count;
        if (step->fills_nan
                ? hr_convert_filling(to, step->to, values, from->element, count, step->fill)
                : hr_convert(to, step->to, values, from->element, count))
            return HR_OK;
    }
    return write_each(step, run, to, err);
}

hr_status hr_write_numbers(const hr_step *step, const hr_run *run, char *to, hr_error *err) {
    if (run->kind == HR_DATA_RUN) return write_data(step, run, to, err);
    if (run->kind == HR_NULL_RUN && !step->has_fill && !step->keeps_nulls)
        return fail_as_missing(step, "null", err);
    hr_repeat(to, run->kind == HR_NULL_RUN ? step->fill : step->padding.value,
              hr_types[step->to].size, (size_t)run->count);
    return HR_OK;
}

hr_status hr_gather_numbers(hr_gatherer *self, const hr_step *step, const hr_runs *runs,
                            hr_error *err) {
    size_t size = hr_types[step->to].size;
    void *memory;
    HR_TRY(hr_gather_buffer(self, step->field, step->to == HR_BOOL ? 2 : 1,
                            (size_t)runs->total * size, &memory, err));
    char *to = memory;
    const hr_run *end = hr_runs_end(runs);
    for (const hr_run *run = hr_runs_begin(runs); run != end; to += (size_t)run++->count * size) {
        hr_runs_prefetch(runs, run, step->from);
        hr_status status = run->kind == HR_DATA_RUN ? write_data(step, run, to, err)
                                                    : hr_write_numbers(step, run, to, err);
        if (status != HR_OK) return hr_gather_blame(self, step, run, status);
    }
    return step->to == HR_BOOL ? hr_gather_bits(self, step->field, err) : HR_OK;
}

hr_status hr_gather_bits(hr_gatherer *self, size_t field, hr_error *err) {
    size_t count = (size_t)self->nodes[field].length;
    void *bits;
    HR_TRY(hr_gather_buffer(self, field, 1, (count + 7) / 8, &bits, err));
    const uint8_t *bytes = hr_writer_memory(self->writer, self->nodes[field].buffers[2]);
    for (size_t at = 0; at < count; at += 8) {
        uint64_t eight = 0;
        memcpy(&eight, bytes + at, count - at < 8 ? count - at : 8);
        /* The product has the lowest bit of each byte side by side in its highest. */
        ((uint8_t *)bits)[at / 8] = (uint8_t)(eight * 0x0102040810204080U >> 56);
    }
    return HR_OK;
}

hr_status hr_gather_bytes(hr_gatherer *self, const hr_step *step, const hr_runs *runs,
                          hr_error *err) {
    void *memory;
    size_t size = (size_t)(runs->total + 1) * sizeof(int64_t);
    HR_TRY(hr_gather_buffer(self, step->field, 1, size, &memory, err));
    int64_t *offset = memory;
    int64_t total = *offset = 0;
    for (const hr_run *run = hr_runs_begin(runs); run != hr_runs_end(runs); run++) {
        hr_runs_prefetch(runs, run, step->from);
        for (int64_t i = 0; i < run->count; i++) {
            if (run->kind == HR_DATA_RUN &&
                __builtin_add_overflow(
                    total, hr_array_value(step->from, run->array, run->start + i).size, &total))
                return hr_fail_memory(err, "a batch");
            *++offset = total;
        }
    }
    HR_TRY(hr_gather_buffer(self, step->field, 2, (size_t)total, &memory, err));
    char *to = memory;
    for (const hr_run *run = hr_runs_begin(runs); run != hr_runs_end(runs); run++) {
        for (int64_t i = 0; run->kind == HR_DATA_RUN && i < run->count; i++) {
            hr_value value = hr_array_value(step->from, run->array, run->start + i);
            if (step->from->element == HR_UTF8 && !hr_is_utf8(value.data, value.size))
                return hr_gather_blame(
                    self, step, run,
                    hr_fail(err, HR_DATA, "it is not valid UTF-8; cast the column to binary"));
            memcpy(to, value.data, value.size);
            to += value.size;
        }
    }
    return HR_OK;
}
