/* The interface that every kind of field implements. The kinds are in kinds/, and kinds.c lists
 * them.
 *
 * A field is the user's description of a column: hr_field_options. Planning turns the column and
 * its field into a tree of steps, each of one kind. A step may wrap others: padded tokens are a
 * `padded` step around a `codes` step. A step writes one or more nodes of the batch, one for each
 * entry that it has added to the batch's schema. */
#ifndef HR_FIELDS_KIND_H
#define HR_FIELDS_KIND_H

#include "fields/columns.h"
#include "fields/gather.h"

/* The state of hr_steps_plan. */
typedef struct hr_planner {
    hr_steps *steps;
    hr_schema *schema;
    hr_columns columns;
    size_t n_inputs; /* of all the steps so far */
    bool keeps_nulls;
} hr_planner;

/* What a step is asked to make. A column passes it down through its lists and dictionaries. */
typedef struct hr_request {
    const char *name; /* of the step's first node */
    const char *path;
    const hr_field_options *options;
    bool is_padded;     /* an enclosing list is padded */
    bool is_dictionary; /* these are a dictionary's values */
} hr_request;

/* `applies`, `plan` and `gather` are required. The other members may be zero. */
struct hr_field_kind {
    uint32_t flags; /* the hr_field_flags that belong to this kind */

    /* Checks this kind's options, as far as that needs no column. It is called for every field. */
    hr_status (*check)(hr_given_field *field, hr_error *err);

    /* Whether this kind handles the request, for values of that type. */
    bool (*applies)(const hr_arrow_type *from, const hr_request *request);

    /* Fills in step->plan, which is plan_size zeroed bytes, adds the step's nodes to the schema,
     * and plans its children. Returns HR_DATA if the column does not suit the field. */
    hr_status (*plan)(hr_planner *planner, hr_step *step, const hr_request *request, hr_error *err);
    size_t plan_size;
    void (*free_plan)(void *plan); /* frees what it points to; it may be half built */

    /* Writes the step's nodes, once for each batch. No run of data contains a null. The first
     * node already has its length, and its validity bitmap if step->has_bitmap is set. */
    hr_status (*gather)(hr_gatherer *self, const hr_step *step, const hr_runs *runs, hr_error *err);

    /* Each worker keeps this many bytes for the step, zeroed at first; see hr_gather_scratch. */
    size_t scratch_size;
    void (*free_scratch)(void *scratch); /* frees what it points to */
};

extern const hr_field_kind hr_stack_kind, hr_ranks_kind, hr_sparse_kind, hr_dense_kind,
    hr_dictionary_kind, hr_padded_kind, hr_fixed_list_kind, hr_even_list_kind, hr_list_kind,
    hr_image_kind, hr_raw_image_kind, hr_struct_kind, hr_codes_kind, hr_bytes_kind, hr_numbers_kind;

extern const hr_field_kind hr_computed_kind;

/* Copies the user's options, and has every kind check them. */
hr_status hr_given_field_read(hr_given_field *field, const hr_field_options *given, hr_error *err);

/* The first kind that applies. */
const hr_field_kind *hr_field_kind_for(const hr_arrow_type *from, const hr_request *request);

/* For a kind that excludes all other options: whether the options have nothing but their path and
 * the members that have been copied to `own`. */
bool hr_field_has_only(const hr_field_options *options, hr_field_options own);

/* The rest is for a kind's `plan`. */

/* Plans a step whose `from` has been set. */
hr_status hr_step_plan(hr_planner *planner, hr_step *step, const hr_request *request,
                       hr_error *err);

/* Allocates step->children, zeroed. */
hr_status hr_step_add_children(hr_step *step, size_t count, hr_error *err);

/* Adds and plans the one child of a step whose type is a list or a dictionary. */
hr_status hr_step_wrap(hr_planner *planner, hr_step *step, const hr_request *request,
                       hr_error *err);

/* Adds a node of fixed-size lists. The next node holds their elements. */
hr_status hr_planner_add_fixed_lists(hr_planner *planner, const char *name, int64_t width,
                                     hr_error *err);

static inline bool hr_is_as_stored(const hr_request *request) {
    return request->options->flags & HR_FIELD_AS_STORED;
}

#endif
