#include "stats.h"

#include "keys.h"

/* item: taken. On failure the list is released, and NULL returned. */
static PyObject *append(PyObject *list, PyObject *item) {
    if (!item || PyList_Append(list, item) < 0) Py_CLEAR(list);
    Py_XDECREF(item);
    return list;
}

static PyObject *list_workers(hr_statistics *statistics) {
    PyObject *list = PyList_New(0);
    hr_worker_stats each;
    for (int i = 0; list && hr_statistics_read_worker(statistics, i, &each); i++)
        list = append(list, Py_BuildValue("Ldddd", (long long)each.batches, each.starting,
                                          each.fetching, each.collating, each.idle));
    return list;
}

static PyObject *list_slowest(hr_statistics *statistics, const hr_stats *stats) {
    /* Keys come and go under the GIL, which any allocation may give up. */
    hr_slow_keys keys = hr_statistics_keys(statistics);
    for (int i = 0; i < stats->n_slowest; i++) Py_XINCREF((PyObject *)keys.objects[i]);
    PyObject *list = PyList_New(0);
    for (int i = 0; list && i < stats->n_slowest; i++) {
        const hr_slow_sample *slow = &stats->slowest[i];
        PyObject *key = keys.objects[i];
        key = key ? Py_NewRef(key) : PyLong_FromLongLong(slow->index);
        list = append(list, Py_BuildValue("Ndi", key, slow->seconds, (int)slow->worker));
    }
    for (int i = 0; i < stats->n_slowest; i++) Py_XDECREF((PyObject *)keys.objects[i]);
    return list;
}

/* The engine's advice, and what applies only to Python. */
static PyObject *advice_of(const hr_stats *stats) {
    enum {
        LEAST_MIB = 40, /* for each worker; an interpreter that is merely running copies less */
    };
    int mib = (int)(stats->private_bytes >> 20);
    if (mib == 0 || mib < LEAST_MIB * stats->n_workers) return PyUnicode_FromString(stats->advice);
    return PyUnicode_FromFormat(
        "%s The workers' private memory has grown by %d MiB, copied from the training process. "
        "Reading a large list or dict of Python objects does that, because it changes their "
        "reference counts; keep that data in a table (hr.from_arrow) or in NumPy arrays.",
        stats->advice, mib);
}

PyObject *read_stats(hr_statistics *statistics) {
    static const char *const bottlenecks[] = {
        [HR_BOTTLENECK_UNKNOWN] = "unknown",     [HR_BOTTLENECK_NONE] = "none",
        [HR_BOTTLENECK_STARTING] = "starting",   [HR_BOTTLENECK_UNPACKING] = "unpacking",
        [HR_BOTTLENECK_SAMPLER] = "sampler",     [HR_BOTTLENECK_SLOW_SAMPLES] = "slow samples",
        [HR_BOTTLENECK_COLLATING] = "collating", [HR_BOTTLENECK_PREFETCH] = "prefetch",
        [HR_BOTTLENECK_LOCK] = "lock",           [HR_BOTTLENECK_CPUS] = "cpus",
        [HR_BOTTLENECK_WORKERS] = "workers",     [HR_BOTTLENECK_AFFINITY] = "affinity",
        [HR_BOTTLENECK_STORAGE] = "storage",     [HR_BOTTLENECK_COPYING] = "copying",
    };
    hr_stats stats;
    hr_stats_from(statistics, &stats);
    PyObject *slowest = list_slowest(statistics, &stats);
    if (!slowest) return NULL;
#define COUNT(member) #member, (long long)stats.member
#define REAL(member) #member, stats.member
    return Py_BuildValue("{sLsLsLsLsLsLsLsLsL sdsdsdsdsdsdsdsdsdsdsd sssN sNsN}", COUNT(rows),
                         COUNT(batches), COUNT(slab_bytes), COUNT(peak_slab_bytes), COUNT(restarts),
                         COUNT(outliers), COUNT(cpus), COUNT(worker_cpus), COUNT(private_bytes),
                         REAL(storage), REAL(copying), REAL(seconds), REAL(rows_per_second),
                         REAL(waiting), REAL(starting), REAL(sampling), REAL(unpacking),
                         REAL(on_cpu), REAL(queued), REAL(outlier_seconds), "bottleneck",
                         bottlenecks[stats.bottleneck], "advice", advice_of(&stats), "slowest",
                         slowest, "workers", list_workers(statistics));
}

/* The same for a key in every epoch, though it be a tensor, which hashes by address, or a list. */
static Py_hash_t hash_key(PyObject *key) {
    PyObject *value = PyIndex_Check(key) ? PyNumber_Index(key) : Py_NewRef(key);
    Py_hash_t hash = value ? PyObject_Hash(value) : -1;
    Py_XDECREF(value);
    if (hash != -1 || !PyErr_ExceptionMatches(PyExc_TypeError)) return hash;
    PyErr_Clear();
    PyObject *text = PyObject_Repr(key);
    hash = text ? PyObject_Hash(text) : -1;
    Py_XDECREF(text);
    return hash;
}

bool identify_sample(module_state *state, const hr_task *task, int64_t position, hr_slow *sample) {
    PyObject *key = get_key(state, task, position);
    sample->index = key ? hash_key(key) : -1;
    if (sample->index != -1) {
        sample->key = (hr_owned_ptr){key, drop_object};
        return true;
    }
    Py_XDECREF(key);
    if (is_ordinary_error()) PyErr_Clear(); /* the batch itself is sound */
    return false;
}

int visit_slow_keys(hr_statistics *statistics, visitproc visit, void *arg) {
    hr_slow_keys keys = hr_statistics_keys(statistics);
    for (int i = 0; i < HR_MOST_SLOWEST; i++) Py_VISIT((PyObject *)keys.objects[i]);
    return 0;
}
