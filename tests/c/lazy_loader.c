#include "lazy_loader.h"

hr_status open_loader(hr_table_reader reader, hr_loader_options options, hr_loader **out,
                      hr_error *err) {
    options.struct_size = sizeof options;
    options.batch_size = BATCH_ROWS;
    hr_table *table;
    hr_source *source = NULL;
    *out = NULL;
    hr_status status = hr_table_from_reader(&reader, &table, err);
    if (status == HR_OK) status = hr_source_from_table(table, NULL, &source, err);
    if (status == HR_OK) status = hr_loader_new(source, &options, out, err);
    hr_source_release(source);
    hr_table_release(table);
    return status;
}

hr_loader *lazy_loader(int64_t load_rows, hr_loader_options options) {
    hr_loader *loader;
    hr_error err;
    expect_ok(open_loader(new_reader(load_rows), options, &loader, &err), &err);
    return loader;
}

void close_loader(hr_loader *loader) {
    hr_loader_release(loader);
    assert_int_equal(seen.rows_in_memory, 0);
    assert_int_equal(seen.schemas, 0);
    assert_int_equal(seen.bad_requests, 0);
    assert_int_equal(seen.destroys, 1);
}

void take(hr_iter *iter, int64_t most_rows, delivery *out) {
    while (out->count < most_rows) {
        hr_batch *batch;
        hr_error err;
        hr_status status = hr_iter_next(iter, 30000, &batch, &err);
        if (status == HR_END) return;
        if (status != HR_OK) {
            out->error = err;
            assert_int_equal(err.status, status);
            assert_true(++out->failures < 2 * ROWS / BATCH_ROWS);
            continue;
        }
        const int64_t *values = hr_batch_values(batch, 0);
        assert_true(out->count + hr_batch_rows(batch) <= ROWS);
        for (int64_t i = 0; i < hr_batch_rows(batch); i++) {
            assert_int_equal(values[i], 3 * hr_batch_row_numbers(batch)[i]);
            out->rows[out->count++] = values[i] / 3;
        }
        hr_batch_release(batch);
    }
}

void take_epoch(hr_loader *loader, delivery *out) {
    *out = (delivery){0};
    hr_iter *iter = new_iter(loader);
    take(iter, INT64_MAX, out);
    hr_iter_release(iter);
}

void expect_each_row_once(const delivery *got) {
    bool has_come[ROWS] = {0};
    assert_int_equal(got->count, ROWS);
    for (int64_t i = 0; i < ROWS; i++) {
        assert_false(has_come[got->rows[i]]);
        has_come[got->rows[i]] = true;
    }
}

void expect_each_chunk_read_once(void) {
    for (int i = 0; i < CHUNKS; i++) assert_int_equal(seen.reads[i], starts[i] < starts[i + 1]);
}
