/* The extension's state, and what all of its files need. Unless a comment says otherwise, functions
 * are called with the GIL, and fail by returning NULL or -1 with an exception set.
 *
 * Towards the engine, HR_INTERRUPTED means that an exception is set. */
#ifndef HR_BINDING_MODULE_H
#define HR_BINDING_MODULE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <headrace/arrow_abi.h>

#include "dlpack.h"
#include "pool/source.h"

#include <stdbool.h>

typedef struct module_state {
    PyObject *batches_type;
    PyObject *collator_type;
    PyObject *resources_type;
    PyObject *digests_type;
    PyObject *gatherer_type;
    PyObject *image_processor_type;
    PyObject *iterator_type;
    PyObject *json_metadata_scan_type;
    PyObject *mapped_file_type;
    PyObject *packer_type;
    PyObject *pool_type;
    PyObject *row_file_type;
    PyObject *schedule_type;
    PyObject *tar_scan_type;

    PyObject *error;
    PyObject *data_error;
    PyObject *worker_error;
    PyObject *failure_type;
    PyObject *tidy_stacks;
    PyObject *rows_type;
    PyObject *deque_type;
    PyObject *pickling; /* the module that pickles */

    /* NULL until torch is first needed. */
    PyObject *tensor_type;
    PyObject *to_dlpack;
    PyObject *from_dlpack;
    PyObject *storage_of;

    /* Interned names. */
    PyObject *lease_name;
    PyObject *dataset;
    PyObject *dump;
    PyObject *indices;
    PyObject *is_conj;
    PyObject *is_neg;
    PyObject *leave;
    PyObject *load;
    PyObject *requires_grad;
    PyObject *tensors;

    const dl_exchange *exchange; /* or NULL in an older torch; follows the last object */
} module_state;

extern PyType_Spec batches_spec;
extern PyType_Spec collator_spec;
extern PyType_Spec resources_spec;
extern PyType_Spec digests_spec;
extern PyType_Spec gatherer_spec;
extern PyType_Spec image_processor_spec;
extern PyType_Spec iterator_spec;
extern PyType_Spec json_metadata_scan_spec;
extern PyType_Spec mapped_file_spec;
extern PyType_Spec packer_spec;
extern PyType_Spec pool_spec;
extern PyType_Spec row_file_spec;
extern PyType_Spec schedule_spec;
extern PyType_Spec tar_scan_spec;
extern PyMethodDef matrix_functions[];
extern PyMethodDef process_functions[];
extern PyMethodDef row_file_functions[];
extern PyMethodDef token_functions[];

PyObject *collate_images(PyObject *module, PyObject *arguments);
PyObject *finalize(PyObject *module, PyObject *arguments);
PyObject *find_categories(PyObject *module, PyObject *arguments);
PyObject *index_parquet_footer(PyObject *module, PyObject *arguments);
PyObject *move_parquet_groups(PyObject *module, PyObject *arguments);
PyObject *read_at(PyObject *module, PyObject *arguments);
PyObject *read_image_folder(PyObject *module, PyObject *arguments);
PyObject *read_json_chunk(PyObject *module, PyObject *arguments);
PyObject *read_spans(PyObject *module, PyObject *arguments);
PyObject *take_fingerprint(PyObject *module, PyObject *arguments);
PyObject *write_at(PyObject *module, PyObject *arguments);

/* Raises the exception for an engine's failure, and returns NULL. */
PyObject *raise_status(module_state *state, hr_status status, int os_error, const char *message);

static inline PyObject *raise_error(module_state *state, hr_status status, const hr_error *err) {
    return raise_status(state, status, status == HR_SYSTEM ? err->os_error : 0, err->message);
}

static inline int raise_unless_ok(module_state *state, hr_status status, const hr_error *err) {
    if (status != HR_OK) raise_error(state, status, err);
    return status == HR_OK ? 0 : -1;
}

/* As raise_error, for an instance of one of our types. */
static inline PyObject *raise_from(PyObject *self, hr_status status, const hr_error *err) {
    return raise_error(PyType_GetModuleState(Py_TYPE(self)), status, err);
}

/* Clears the current exception and returns it, owned and with its traceback; or NULL if none. */
PyObject *take_exception(void);

/* Sets it again, and replaces any other. exception: taken; may be NULL. */
void restore_exception(PyObject *exception);

/* Whether the current exception says something of the work that raised it, and so may be reported
 * as that work's result or skipped. Ctrl-C and what a signal handler raises are for the training
 * loop. */
bool is_ordinary_error(void);

/* Runs the signal handlers that are due. Returns what one has raised, owned, or NULL. */
PyObject *take_interruption(void);

/* Raises it in the main thread's next Python code. exception: taken; may be NULL. */
void raise_later(PyObject *exception);

/* Calls a method where no exception can be raised, as in a destructor. The format must make a
 * tuple. The current exception is kept, the method's own is printed, and a signal handler's is
 * raised in the next Python code. */
void call_clean_up(PyObject *object, const char *method, const char *format, ...);

/* Clears the current exception, and appends "Type: message". */
void print_exception(hr_bytes *text);

/* Appends a string. object: taken; if it is NULL, the exception is cleared. */
void print_string(hr_bytes *text, PyObject *object);

PyObject *decode_text(const char *text);

/* For an hr_owned_ptr that holds a reference. Needs no GIL. */
void drop_object(void *object);

/* Of `size` zeroed bytes, which `destroy` must free. */
PyObject *new_capsule(size_t size, const char *name, PyCapsule_Destructor destroy);

/* A tuple of the two capsules of Arrow's protocol, whose structs are to be filled in. */
PyObject *new_arrow_capsules(struct ArrowSchema **schema, struct ArrowArray **data);

/* The capsule of an Arrow stream, whose struct is to be filled in. */
PyObject *new_stream_capsule(struct ArrowArrayStream **stream);

/* Runs signal handlers, for code that has released the GIL and can be stopped.
 * context: where the result of PyEval_SaveThread is kept. */
bool handler_has_raised(void *context);

/* Frees an instance of one of our types, and its reference to the type. */
void free_instance(PyObject *self);

#endif
