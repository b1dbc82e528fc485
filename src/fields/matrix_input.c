#include "fields/matrix_input.h"

#include "base/by_size.h"
#include "base/options.h"
#include "batch/convert.h"
#include "fields/kinds/list.h"
#include "fields/kinds/numbers.h"

#include <inttypes.h>

static hr_status read_inputs(hr_matrix_inputs *ours, const hr_field_options *options,
                             hr_error *err) {
    HR_TRY(hr_options_read(ours, sizeof *ours, options->inputs, "hr_matrix_inputs", err));
    if (!options->width || !ours->columns)
        return hr_fail(err, HR_INVALID, "inputs need columns, and a width");
    HR_TRY(hr_check_range("the inputs' n_columns", ours->n_columns, 1, 2, err));
    return hr_check_range("the inputs' marker", ours->marker, 0,
                          ours->n_columns == 2 ? HR_MARKER_ABSENT : 0, err);
}

hr_status hr_matrix_check(hr_given_field *field, hr_error *err) {
    HR_TRY(hr_check_range("width", field->options.width, 0, INT32_MAX, err));
    if (!field->options.inputs) return HR_OK;
    hr_matrix_inputs ours;
    HR_TRY(read_inputs(&ours, &field->options, err));
    field->inputs = ours.columns;
    field->n_inputs = (size_t)ours.n_columns;
    return HR_OK;
}

static bool is_index(const hr_arrow_type *type) {
    return type->layout == HR_NUMBERS && hr_types[type->element].kind != 'f';
}

static bool holds_sparse_rows(const hr_arrow_type *type) {
    if (type->layout != HR_LISTS && type->layout != HR_LIST_VIEWS) return false;
    const hr_arrow_type *pair = type->children;
    return pair->layout == HR_STRUCTS && pair->n_children == 2 && is_index(&pair->children[0]) &&
           pair->children[1].layout == HR_NUMBERS;
}

static bool holds_lists_of_numbers(const hr_arrow_type *type) {
    if (!hr_holds_lists(type)) return false;
    hr_layout layout = type->children->layout;
    return layout == HR_NUMBERS || layout == HR_BITS || layout == HR_DECIMALS;
}

static hr_status find_column(const hr_planner *planner, const hr_step *step, const char *name,
                             hr_matrix_column *column, hr_error *err) {
    HR_TRY(hr_columns_find(&planner->columns, name, &column->member, err));
    column->lists = &step->from->children[column->member];
    return HR_OK;
}

static hr_status choose_form(hr_matrix_input *input, hr_error *err) {
    const hr_arrow_type *indices = input->indices.lists;
    const hr_arrow_type *values = input->values.lists;
    if (indices) {
        input->form = HR_TWO_LISTS;
        if (!hr_holds_lists(indices) || !is_index(indices->children))
            return hr_fail(err, HR_DATA, "'%.200s' holds no lists of integers", indices->name);
        if (holds_lists_of_numbers(values)) return HR_OK;
        return hr_fail(err, HR_DATA, "'%.200s' holds no lists of numbers", values->name);
    }
    if (holds_sparse_rows(values)) return HR_OK;
    input->form = HR_DENSE_ROWS;
    if (!holds_lists_of_numbers(values))
        return hr_fail(err, HR_DATA,
                       "the rows of a matrix are lists of numbers, or of an index and a value, "
                       "and it has another type");
    if (values->layout != HR_FIXED_LISTS || values->width == input->rows.width) return HR_OK;
    return hr_fail(err, HR_DATA, "its rows have %" PRId64 " values, but the width is %" PRId64,
                   values->width, input->rows.width);
}

hr_status hr_matrix_plan(hr_planner *planner, hr_step *step, const hr_field_options *options,
                         hr_type type, hr_error *err) {
    hr_matrix_input *input = step->plan;
    *input = (hr_matrix_input){
        .rows = {options->width, type, options->normalize, options->flags & HR_FIELD_LOG1P},
        .has_inputs = options->inputs,
        .values.lists = step->from,
    };
    if (options->inputs) {
        hr_matrix_inputs ours;
        HR_TRY(read_inputs(&ours, options, err));
        input->marker = ours.marker;
        step->has_bitmap = false;
        HR_TRY(find_column(planner, step, ours.columns[ours.n_columns - 1], &input->values, err));
        if (ours.n_columns == 2)
            HR_TRY(find_column(planner, step, ours.columns[0], &input->indices, err));
    }
    return choose_form(input, err);
}

static hr_run member_of(hr_run structs, size_t member) {
    if (structs.kind != HR_DATA_RUN || structs.count == 0) return structs;
    structs.start += structs.array->offset;
    structs.array = structs.array->children[member];
    return structs;
}

/* The elements that the column has in row i of the run. */
static hr_run list_of(const hr_matrix_input *input, const hr_matrix_column *column,
                      const hr_run *run, int64_t i) {
    hr_run lists = input->has_inputs ? member_of(*run, column->member) : *run;
    return hr_nullable_list_elements(column->lists, &lists, i);
}

static hr_status refuse_nulls(const hr_arrow_type *type, const hr_run *run, hr_error *err) {
    if (run->count == 0 || !run->array || !hr_array_has_nulls(type, run->array)) return HR_OK;
    for (int64_t i = run->start; i < run->start + run->count; i++)
        if (hr_array_is_null(type, run->array, i))
            return hr_fail(err, HR_DATA, "one of its entries is null");
    return HR_OK;
}

/* Where one row is stored. A dense row has no indices. */
typedef struct stored_row {
    const hr_arrow_type *index_type;
    const hr_arrow_type *value_type;
    hr_run list; /* the elements of its list of values, or of structs */
    hr_run indices;
    hr_run values;
} stored_row;

static stored_row find_row(const hr_matrix_input *input, const hr_run *run, int64_t i) {
    const hr_arrow_type *element = input->values.lists->children;
    hr_run list = list_of(input, &input->values, run, i);
    switch (input->form) {
    case HR_SPARSE_ROWS:
        return (stored_row){&element->children[0], &element->children[1], list, member_of(list, 0),
                            member_of(list, 1)};
    case HR_TWO_LISTS:
        return (stored_row){input->indices.lists->children, element, list,
                            list_of(input, &input->indices, run, i), list};
    default: return (stored_row){.value_type = element, .list = list, .values = list};
    }
}

/* The row must not be empty, and its values are left out unless they are plain numbers. */
static hr_entries entries_of(const stored_row *row) {
    hr_entries entries = {.value_type = row->value_type->element,
                          .count = (size_t)row->values.count};
    if (row->value_type->layout == HR_NUMBERS)
        entries.values = hr_array_at(row->value_type, row->values.array, 1, row->values.start);
    if (!row->index_type) return entries;
    entries.indices = hr_array_at(row->index_type, row->indices.array, 1, row->indices.start);
    entries.index_type = row->index_type->element;
    return entries;
}

hr_entries hr_matrix_peek(const hr_matrix_input *input, const hr_run *run) {
    stored_row row = find_row(input, run, 0);
    bool is_plain = row.values.count && row.indices.count == row.values.count &&
                    row.value_type->layout == HR_NUMBERS;
    return is_plain ? entries_of(&row) : (hr_entries){0};
}

static hr_status check_row(const hr_matrix_input *input, const stored_row *row, hr_error *err) {
    int64_t count = row->values.count;
    if (input->form == HR_TWO_LISTS && row->indices.count != count)
        return hr_fail(err, HR_DATA, "'%.100s' has %" PRId64 " entries, but '%.100s' has %" PRId64,
                       input->indices.lists->name, row->indices.count, input->values.lists->name,
                       count);
    if (input->form == HR_DENSE_ROWS && row->list.array && count != input->rows.width)
        return hr_fail(err, HR_DATA,
                       "it has %" PRId64 " values, but the width is %" PRId64
                       "; if the values belong to indices in another column, name both columns",
                       count, input->rows.width);
    if (input->form == HR_SPARSE_ROWS)
        HR_TRY(refuse_nulls(input->values.lists->children, &row->list, err));
    if (row->index_type) HR_TRY(refuse_nulls(row->index_type, &row->indices, err));
    return refuse_nulls(row->value_type, &row->values, err);
}

static hr_status decode(const stored_row *row, hr_entries *entries, hr_bytes *scratch,
                        hr_error *err) {
    hr_numbers numbers = {.from = row->value_type, .to = entries->value_type};
    scratch->size = 0;
    char *to = hr_bytes_extend(scratch, entries->count * hr_types[numbers.to].size);
    if (!to) return hr_fail_memory(err, "a sparse row");
    entries->values = to;
    return hr_numbers_write(&numbers, &row->values, to, err);
}

/* It has no branch, because zeros come at random. Returns the number of entries. */
HR_ALWAYS_INLINE size_t copy_non_zero(int32_t *indices, char *values, const char *from,
                                      size_t width, uint64_t magnitude, size_t size) {
    size_t count = 0;
    for (size_t i = 0; i < width; i++) {
        uint64_t bits = 0;
        memcpy(&bits, from + i * size, size);
        indices[count] = (int32_t)i;
        count += (bits & magnitude) != 0;
    }
    for (size_t i = 0; i < count; i++)
        memcpy(values + i * size, from + (size_t)indices[i] * size, size);
    return count;
}

/* A dense row then takes the same path as a sparse one, so both give the same bits. */
static hr_status drop_zeros(hr_entries *entries, hr_bytes *scratch, hr_error *err) {
    size_t width = entries->count;
    size_t size = hr_types[entries->value_type].size;
    scratch->size = 0;
    int32_t *indices = hr_bytes_extend(scratch, width * (sizeof *indices + size));
    if (!indices) return hr_fail_memory(err, "a sparse row");
    char *values = (char *)(indices + width);
    uint64_t sign = hr_types[entries->value_type].kind == 'f' ? UINT64_C(1) << (8 * size - 1) : 0;
    size_t count = HR_BY_SIZE(size, copy_non_zero, indices, values, entries->values, width, ~sign);
    *entries = (hr_entries){(const char *)indices, values, HR_INT32, entries->value_type, count};
    return HR_OK;
}

/* A marker that nobody expected is in every row, so it is not a bad row that may be skipped. */
static hr_status drop_marker(hr_marker marker, hr_entries *entries, hr_error *err) {
    double first;
    hr_convert(&first, HR_FLOAT64, entries->values, entries->value_type, 1);
    if (!(first < 0) || marker == HR_MARKER_ABSENT) return HR_OK;
    if (marker == HR_MARKER_REFUSED)
        return hr_fail(err, HR_INVALID,
                       "its first value is %g. If that is a marker, as in Tahoe-100M, give the "
                       "field marker=True (in C, HR_MARKER_DROPPED). If it is data, give it "
                       "marker=False (HR_MARKER_ABSENT)",
                       first);
    entries->indices += hr_types[entries->index_type].size;
    entries->values += hr_types[entries->value_type].size;
    entries->count--;
    return HR_OK;
}

/* The entries as they are stored, with any zeros and any marker. */
static hr_status find_stored(const hr_matrix_input *input, const hr_run *run, int64_t i,
                             hr_matrix_scratch *scratch, hr_entries *entries, hr_error *err) {
    *entries = (hr_entries){0};
    stored_row row = find_row(input, run, i);
    HR_TRY(check_row(input, &row, err));
    if (row.values.count == 0) return HR_OK;
    *entries = entries_of(&row);
    return entries->values ? HR_OK : decode(&row, entries, &scratch->decoded, err);
}

static hr_status find_entries(const hr_matrix_input *input, const hr_run *run, int64_t i,
                              hr_matrix_scratch *scratch, hr_entries *entries, hr_error *err) {
    HR_TRY(find_stored(input, run, i, scratch, entries, err));
    if (entries->count == 0) return HR_OK;
    if (input->form == HR_DENSE_ROWS) return drop_zeros(entries, &scratch->non_zero, err);
    return input->form == HR_TWO_LISTS ? drop_marker(input->marker, entries, err) : HR_OK;
}

hr_status hr_matrix_entries(hr_gatherer *self, const hr_step *step, const hr_run *run, int64_t i,
                            hr_entries *entries, hr_error *err) {
    hr_status status =
        find_entries(step->plan, run, i, hr_gather_scratch(self, step), entries, err);
    if (status == HR_OK) return HR_OK;
    hr_gather_blame(self, step->path, run, status);
    if (status == HR_INVALID) hr_gather_name_fault(self, err);
    return status;
}

hr_status hr_matrix_read(hr_gatherer *self, const hr_step *step, const hr_run *run, int64_t i,
                         hr_sparse_row *row, hr_error *err) {
    const hr_matrix_input *input = step->plan;
    hr_matrix_scratch *scratch = hr_gather_scratch(self, step);
    hr_entries entries;
    HR_TRY(hr_matrix_entries(self, step, run, i, &entries, err));
    hr_status status = hr_sparse_row_finish(&input->rows, entries, &scratch->rows, row, err);
    return status == HR_OK ? HR_OK : hr_gather_blame(self, step->path, run, status);
}

static hr_status copy_row(const hr_sparse_plan *plan, const hr_entries *row, char *to,
                          hr_copy_fn *copy, hr_error *err) {
    size_t size = (size_t)plan->width * hr_types[plan->type].size;
    if (row->count == 0)
        memset(to, 0, size);
    else if (row->value_type == plan->type)
        copy(to, row->values, size);
    else if (!hr_convert(to, plan->type, row->values, row->value_type, row->count))
        return hr_fail(err, HR_DATA, "a value does not fit in %s", hr_types[plan->type].name);
    return HR_OK;
}

hr_status hr_matrix_copy(hr_gatherer *self, const hr_step *step, const hr_run *run, int64_t i,
                         char *to, hr_copy_fn *copy, hr_error *err) {
    const hr_matrix_input *input = step->plan;
    hr_entries row;
    hr_status status = find_stored(input, run, i, hr_gather_scratch(self, step), &row, err);
    if (status == HR_OK) status = copy_row(&input->rows, &row, to, copy, err);
    return status == HR_OK ? HR_OK : hr_gather_blame(self, step->path, run, status);
}

void hr_matrix_scratch_free(void *scratch) {
    hr_matrix_scratch *self = scratch;
    hr_sparse_scratch_free(&self->rows);
    hr_bytes_free(&self->decoded);
    hr_bytes_free(&self->non_zero);
}
