#include "module.h"

#include <headrace/loader.h>

#include "array.h"
#include "host/images.h"
#include "plans.h"
#include "schedule.h"

#include <stddef.h>
#include <stdlib.h>
#include <string.h>

PyObject *decode_text(const char *text) {
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "backslashreplace");
}

PyObject *raise_status(module_state *state, hr_status status, int os_error, const char *message) {
    if (status == HR_INTERRUPTED) return NULL;
    PyObject *type = state->error;
    if (status == HR_NO_MEMORY) type = PyExc_MemoryError;
    if (status == HR_DATA) type = state->data_error;
    if (status == HR_WORKER || status == HR_TIMEOUT || status == HR_SYSTEM)
        type = state->worker_error;
    PyObject *text = PyObject_CallFunction(state->tidy_stacks, "N", decode_text(message));
    PyObject *exception = PyObject_CallFunction(type, "N", text);
    if (!exception) return NULL;
    if (os_error)
        PyException_SetCause(
            exception, PyObject_CallFunction(PyExc_OSError, "is", os_error, strerror(os_error)));
    restore_exception(exception);
    return NULL;
}

PyObject *take_exception(void) {
    PyObject *type;
    PyObject *exception;
    PyObject *traceback;
    PyErr_Fetch(&type, &exception, &traceback);
    if (!type) return NULL;
    PyErr_NormalizeException(&type, &exception, &traceback);
    if (traceback) PyException_SetTraceback(exception, traceback);
    Py_DECREF(type);
    Py_XDECREF(traceback);
    return exception;
}

void restore_exception(PyObject *exception) {
    if (!exception) return;
    PyErr_Restore(Py_NewRef((PyObject *)Py_TYPE(exception)), exception,
                  PyException_GetTraceback(exception));
}

bool is_ordinary_error(void) {
    if (!PyErr_ExceptionMatches(PyExc_Exception)) return false;
    PyObject *exception = take_exception();
    PyObject *signals = PyImport_ImportModule("headrace._worker.signals");
    PyObject *answer =
        signals ? PyObject_CallMethod(signals, "is_from_handler", "(O)", exception) : NULL;
    Py_XDECREF(signals);
    Py_XDECREF(answer);
    if (answer)
        restore_exception(exception);
    else
        Py_DECREF(exception); /* a handler may have raised just now */
    return answer == Py_False;
}

void print_string(hr_bytes *text, PyObject *object) {
    PyObject *encoded =
        object ? PyUnicode_AsEncodedString(object, "utf-8", "backslashreplace") : NULL;
    if (encoded)
        hr_bytes_print(text, "%s", PyBytes_AsString(encoded));
    else
        PyErr_Clear();
    Py_XDECREF(encoded);
    Py_XDECREF(object);
}

void print_exception(hr_bytes *text) {
    PyObject *exception = take_exception();
    print_string(text, PyType_GetQualName(Py_TYPE(exception)));
    hr_bytes_print(text, ": ");
    print_string(text, PyObject_Str(exception));
    Py_DECREF(exception);
}

void drop_object(void *object) {
    PyGILState_STATE gil = PyGILState_Ensure();
    Py_DECREF((PyObject *)object);
    PyGILState_Release(gil);
}

PyObject *new_capsule(size_t size, const char *name, PyCapsule_Destructor destroy) {
    void *memory = calloc(1, size);
    PyObject *capsule = memory ? PyCapsule_New(memory, name, destroy) : PyErr_NoMemory();
    if (!capsule) free(memory);
    return capsule;
}

static void free_schema(PyObject *capsule) {
    struct ArrowSchema *schema = PyCapsule_GetPointer(capsule, "arrow_schema");
    if (schema->release) schema->release(schema);
    free(schema);
}

static void free_array(PyObject *capsule) {
    struct ArrowArray *exported = PyCapsule_GetPointer(capsule, "arrow_array");
    if (exported->release) exported->release(exported);
    free(exported);
}

PyObject *new_arrow_capsules(struct ArrowSchema **schema, struct ArrowArray **data) {
    PyObject *first = new_capsule(sizeof **schema, "arrow_schema", free_schema);
    PyObject *second = first ? new_capsule(sizeof **data, "arrow_array", free_array) : NULL;
    *schema = second ? PyCapsule_GetPointer(first, "arrow_schema") : NULL;
    *data = second ? PyCapsule_GetPointer(second, "arrow_array") : NULL;
    return Py_BuildValue("NN", first, second);
}

static void free_stream(PyObject *capsule) {
    struct ArrowArrayStream *stream = PyCapsule_GetPointer(capsule, "arrow_array_stream");
    if (stream->release) stream->release(stream);
    free(stream);
}

PyObject *new_stream_capsule(struct ArrowArrayStream **stream) {
    PyObject *capsule = new_capsule(sizeof **stream, "arrow_array_stream", free_stream);
    *stream = capsule ? PyCapsule_GetPointer(capsule, "arrow_array_stream") : NULL;
    return capsule;
}

bool handler_has_raised(void *context) {
    PyThreadState **thread = (PyThreadState **)context;
    PyEval_RestoreThread(*thread);
    bool has_raised = PyErr_CheckSignals() < 0;
    *thread = PyEval_SaveThread();
    return has_raised;
}

void free_instance(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(self);
    Py_DECREF(type);
}

static int add_type(PyObject *module, PyType_Spec *spec, PyObject **type) {
    *type = PyType_FromModuleAndSpec(module, spec, NULL);
    return *type ? PyModule_AddType(module, (PyTypeObject *)*type) : -1;
}

static int import_from(const char *module_name, const char *name, PyObject **out) {
    PyObject *module = PyImport_ImportModule(module_name);
    *out = module ? PyObject_GetAttrString(module, name) : NULL;
    Py_XDECREF(module);
    return *out ? 0 : -1;
}

static int add_types_of_numbers(PyObject *module) {
    PyObject *types = PyDict_New();
    for (int type = 1; types && type < HR_N_TYPES; type++) {
        PyObject *number = PyLong_FromLong(type);
        if (!number || PyDict_SetItemString(types, hr_types[type].name, number) < 0)
            Py_CLEAR(types);
        Py_XDECREF(number);
    }
    int result = PyModule_AddObjectRef(module, "TYPES", types);
    Py_XDECREF(types);
    return result;
}

static int add_features(PyObject *module) {
    hr_features built = hr_host_features();
    PyObject *features = Py_BuildValue("{szszszszszss}", "jpeg", built.jpeg, "png", built.png,
                                       "inflate", built.inflate, "zstd", built.zstd, "blosc",
                                       built.blosc, "kernels", built.kernels);
    int result = PyModule_AddObjectRef(module, "FEATURES", features);
    Py_XDECREF(features);
    return result;
}

#define INTERN(name) ((state->name = PyUnicode_InternFromString(#name)) != NULL)

static int execute(PyObject *module) {
    module_state *state = PyModule_GetState(module);
    bool ready = import_numpy() == 0 && INTERN(dataset) && INTERN(dump) && INTERN(indices) &&
                 INTERN(is_conj) && INTERN(is_neg) && INTERN(leave) && INTERN(load) &&
                 INTERN(requires_grad) && INTERN(tensors) &&
                 (state->lease_name = PyUnicode_InternFromString("_headrace_lease")) != NULL &&
                 add_type(module, &batches_spec, &state->batches_type) == 0 &&
                 add_type(module, &collator_spec, &state->collator_type) == 0 &&
                 add_type(module, &resources_spec, &state->resources_type) == 0 &&
                 add_type(module, &digests_spec, &state->digests_type) == 0 &&
                 add_type(module, &gatherer_spec, &state->gatherer_type) == 0 &&
                 add_type(module, &image_processor_spec, &state->image_processor_type) == 0 &&
                 add_type(module, &iterator_spec, &state->iterator_type) == 0 &&
                 add_type(module, &json_metadata_scan_spec, &state->json_metadata_scan_type) == 0 &&
                 add_type(module, &mapped_file_spec, &state->mapped_file_type) == 0 &&
                 add_type(module, &tar_scan_spec, &state->tar_scan_type) == 0 &&
                 add_type(module, &packer_spec, &state->packer_type) == 0 &&
                 add_type(module, &pool_spec, &state->pool_type) == 0 &&
                 add_type(module, &row_file_spec, &state->row_file_type) == 0 &&
                 add_type(module, &schedule_spec, &state->schedule_type) == 0 &&
                 import_from("headrace._errors", "Error", &state->error) == 0 &&
                 import_from("headrace._errors", "DataError", &state->data_error) == 0 &&
                 import_from("headrace._errors", "WorkerError", &state->worker_error) == 0 &&
                 import_from("headrace._worker.failure", "Failure", &state->failure_type) == 0 &&
                 import_from("headrace._worker.stacks", "tidy", &state->tidy_stacks) == 0 &&
                 import_from("headrace._order.plans", "Rows", &state->rows_type) == 0 &&
                 import_from("collections", "deque", &state->deque_type) == 0 &&
                 (state->pickling = PyImport_ImportModule("headrace._worker.pickling")) != NULL &&
                 PyModule_AddFunctions(module, matrix_functions) == 0 &&
                 PyModule_AddFunctions(module, process_functions) == 0 &&
                 PyModule_AddFunctions(module, row_file_functions) == 0 &&
                 PyModule_AddFunctions(module, token_functions) == 0 && add_features(module) == 0 &&
                 PyModule_AddStringConstant(module, "version", hr_version()) == 0 &&
                 PyModule_AddIntConstant(module, "MAX_WORKERS", HR_MAX_WORKERS) == 0 &&
                 PyModule_AddIntConstant(module, "MAX_WORLD_SIZE", HR_MAX_WORLD_SIZE) == 0 &&
                 add_types_of_numbers(module) == 0 &&
                 PyModule_AddIntConstant(module, "MAX_NESTING", HR_MAX_NESTING) == 0 &&
                 PyModule_AddIntConstant(module, "MAX_PIXELS", HR_MAX_PIXELS) == 0 &&
                 PyModule_AddIntConstant(module, "MAX_IMAGE_SIDE", HR_MAX_IMAGE_SIDE) == 0 &&
                 PyModule_AddIntConstant(module, "MAX_BLUR_SIDE", HR_MAX_BLUR_SIDE) == 0 &&
                 PyModule_AddIntConstant(module, "MAX_AUGMENTATIONS", HR_MAX_AUGMENTATIONS) == 0 &&
                 PyModule_AddIntConstant(module, "MAX_VIEWS", HR_MAX_VIEWS) == 0 &&
                 PyModule_AddIntConstant(module, "MAX_ROWS", HR_MAX_ROWS) == 0 &&
                 PyModule_AddIntConstant(module, "MAX_IN_FLIGHT", HR_MAX_IN_FLIGHT) == 0;
    return ready ? 0 : -1;
}

/* The state starts with nothing but references. */
enum {
    N_REFERENCES = offsetof(module_state, exchange) / sizeof(PyObject *),
};

static int traverse(PyObject *module, visitproc visit, void *arg) {
    PyObject **references = (PyObject **)PyModule_GetState(module);
    for (int i = 0; i < N_REFERENCES; i++) Py_VISIT(references[i]);
    return 0;
}

static int clear(PyObject *module) {
    PyObject **references = (PyObject **)PyModule_GetState(module);
    for (int i = 0; i < N_REFERENCES; i++) Py_CLEAR(references[i]);
    return 0;
}

static void free_module(void *module) {
    clear(module);
}

static PyMethodDef functions[] = {
    {"finalize", finalize, METH_VARARGS, NULL},
    {"find_categories", find_categories, METH_VARARGS, NULL},
    {"index_parquet_footer", index_parquet_footer, METH_VARARGS, NULL},
    {"move_parquet_groups", move_parquet_groups, METH_VARARGS, NULL},
    {"permutation", make_permutation, METH_VARARGS, NULL},
    {"collate_images", collate_images, METH_VARARGS, NULL},
    {"read_at", read_at, METH_VARARGS, NULL},
    {"read_image_folder", read_image_folder, METH_VARARGS, NULL},
    {"read_json_chunk", read_json_chunk, METH_VARARGS, NULL},
    {"read_spans", read_spans, METH_VARARGS, NULL},
    {"skip_batches", skip_batches, METH_VARARGS, NULL},
    {"write_at", write_at, METH_VARARGS, NULL},
    {0}};

static PyModuleDef_Slot slots[] = {{Py_mod_exec, execute}, {0, NULL}};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "headrace._core",
    .m_doc = "The engine. Private: see _core.pyi.",
    .m_size = sizeof(module_state),
    .m_methods = functions,
    .m_slots = slots,
    .m_traverse = traverse,
    .m_clear = clear,
    .m_free = free_module,
};

/* NOLINTNEXTLINE(misc-use-internal-linkage): the interpreter finds it by its name */
PyMODINIT_FUNC PyInit__core(void);
PyMODINIT_FUNC PyInit__core(void) {
    return PyModuleDef_Init(&definition);
}
