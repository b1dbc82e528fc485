/* Feeds the category finder from Python, one chunk at a time. */
#include "module.h"

#include "host/table.h"

typedef struct finder {
    module_state *state;
    hr_arrow_type type; /* of the chunks */
    size_t members[HR_MAX_NESTING];
    size_t n_members;
    hr_categories categories;
} finder;

static int set_up(finder *self, PyObject *capsule, PyObject *members) {
    const struct ArrowSchema *schema = PyCapsule_GetPointer(capsule, "arrow_schema");
    hr_error err;
    if (!schema ||
        raise_unless_ok(self->state, hr_arrow_type_parse(schema, &self->type, &err), &err) < 0)
        return -1;
    Py_ssize_t count = PyList_Size(members);
    for (Py_ssize_t i = 0; i < count && i < HR_MAX_NESTING; i++)
        self->members[self->n_members++] = PyLong_AsSize_t(PyList_GetItem(members, i));
    if (PyErr_Occurred()) return -1;
    self->categories.type = hr_categories_type(&self->type, self->members, self->n_members);
    return 0;
}

static int add_capsules(finder *self, PyObject *capsules) {
    PyObject *parts[2];
    if (!PyArg_ParseTuple(capsules, "OO", &parts[0], &parts[1])) return -1;
    const struct ArrowSchema *schema = PyCapsule_GetPointer(parts[0], "arrow_schema");
    const hr_array *chunk = schema ? PyCapsule_GetPointer(parts[1], "arrow_array") : NULL;
    if (!chunk) return -1;
    hr_error err;
    PyThreadState *thread = PyEval_SaveThread();
    hr_status status = hr_arrow_type_check(&self->type, schema, &err);
    if (status == HR_OK) status = hr_array_check(&self->type, chunk, &err);
    if (status == HR_OK)
        status = hr_categories_add(&self->categories, &self->type, self->members, chunk, &err);
    PyEval_RestoreThread(thread);
    return raise_unless_ok(self->state, status, &err);
}

static int add_chunks(finder *self, PyObject *chunks) {
    PyObject *iterator = PyObject_GetIter(chunks);
    int result = iterator ? 0 : -1;
    for (PyObject *chunk; result == 0 && (chunk = PyIter_Next(iterator)) != NULL;) {
        PyObject *capsules = PyObject_CallMethod(chunk, "__arrow_c_array__", NULL);
        result = capsules ? add_capsules(self, capsules) : -1;
        Py_XDECREF(capsules);
        Py_DECREF(chunk);
        if (result == 0) result = PyErr_CheckSignals();
    }
    Py_XDECREF(iterator);
    return PyErr_Occurred() ? -1 : 0;
}

static PyObject *finish(finder *self) {
    struct ArrowSchema *schema;
    struct ArrowArray *found;
    PyObject *capsules = new_arrow_capsules(&schema, &found);
    if (!capsules) return NULL;
    hr_error err;
    PyThreadState *thread = PyEval_SaveThread();
    hr_status status = hr_categories_finish(&self->categories, &err);
    if (status == HR_OK) status = hr_categories_export(&self->categories, found, schema, &err);
    PyEval_RestoreThread(thread);
    if (raise_unless_ok(self->state, status, &err) < 0) Py_CLEAR(capsules);
    return capsules;
}

PyObject *find_categories(PyObject *module, PyObject *arguments) {
    PyObject *chunks;
    PyObject *schema;
    PyObject *members;
    int is_dictionary;
    if (!PyArg_ParseTuple(arguments, "OOO!p", &chunks, &schema, &PyList_Type, &members,
                          &is_dictionary))
        return NULL;
    finder self = {.state = PyModule_GetState(module), .categories.is_dictionary = is_dictionary};
    PyObject *capsules = NULL;
    if (set_up(&self, schema, members) == 0) {
        if (!self.categories.type)
            capsules = Py_NewRef(Py_None);
        else if (add_chunks(&self, chunks) == 0)
            capsules = finish(&self);
    }
    hr_vocabulary_free(&self.categories.codes);
    hr_arrow_type_free(&self.type);
    return capsules;
}
