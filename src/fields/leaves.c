/* The steps that have no children, and copy the data. */
#include "fields/convert.h"
#include "fields/gather.h"

enum {
    MOST_QUOTED = 60,
};

static hr_status fail_as_unknown(const hr_step *step, hr_value value, hr_error *err) {
    double number;
    int quoted = value.size < MOST_QUOTED ? (int)value.size : MOST_QUOTED;
    if (step->from->element == HR_UTF8)
        return hr_fail(err, HR_DATA, "'%.*s' is not among the categories", quoted, value.data);
    if (step->from->layout != HR_NUMBERS)
        return hr_fail(err, HR_DATA, "its value is not among the categories");
    hr_convert(&number, HR_FLOAT64, value.data, step->from->element, 1);
    return hr_fail(err, HR_DATA, "%.17g is not among the categories", number);
}

/* For what cannot be converted a run at a time. */
static hr_status write_one(const hr_step *step, hr_value value, char *to, bool *fits,
                           hr_error *err) {
    const hr_arrow_type *from = step->from;
    if (step->action == HR_ENCODE) {
        const int64_t *code = hr_vocabulary_find(&step->vocabulary, value);
        if (!code && !step->has_unknown) return fail_as_unknown(step, value, err);
        *fits = hr_convert(to, step->to, code ? code : &step->unknown, HR_INT64, 1);
    } else if (from->layout == HR_DECIMALS) {
        *fits = hr_convert_decimal(to, step->to, value.data, value.size, from->scale);
    } else {
        *fits = hr_convert(to, step->to, value.data, HR_BOOL, 1);
    }
    return HR_OK;
}

static hr_status write_data(const hr_step *step, const hr_run *run, char *to, hr_error *err) {
    const hr_arrow_type *from = step->from;
    bool fits = true;
    if (step->action == HR_COPY_NUMBERS && from->layout == HR_NUMBERS) {
        fits = hr_convert(to, step->to, hr_array_at(from, run->array, 1, run->start), from->element,
                          (size_t)run->count);
    } else {
        for (int64_t i = 0; fits && i < run->count; i++, to += hr_types[step->to].size)
            HR_TRY(
                write_one(step, hr_array_value(from, run->array, run->start + i), to, &fits, err));
    }
    return fits ? HR_OK
                : hr_fail(err, HR_DATA, "a value does not fit in %s", hr_types[step->to].name);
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
        hr_status status = HR_OK;
        if (run->kind == HR_DATA_RUN)
            status = write_data(step, run, to, err);
        else if (run->kind == HR_PADDING_RUN)
            hr_repeat(to, step->padding.value, size, (size_t)run->count);
        else if (step->has_fill || step->keeps_nulls)
            hr_repeat(to, step->fill, size, (size_t)run->count);
        else
            status = hr_fail(
                err, HR_DATA,
                "it is null, which %s cannot hold; give its field a fill, or a type of floats",
                hr_types[step->to].name);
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
