"""Small SOMA experiments, and what tiledbsoma itself reads of them."""

import numpy as np
import pyarrow as pa
import scipy.sparse
import tiledbsoma

import headrace as hr

TISSUES = ["lung", "blood", "brain", "unused"]
DUPLICATES = {"tiledb": {"create": {"allows_duplicates": True}}}


def obs_of(ids):
    rows = np.arange(len(ids))
    tissues = pa.array(rows * 3 // len(ids), pa.int8())
    return pa.table(
        {
            "soma_joinid": pa.array(ids, pa.int64()),
            "tissue": pa.DictionaryArray.from_arrays(tissues, TISSUES),
            "stage": pa.array([("late", "early", None)[n % 3] for n in rows]).dictionary_encode(),
            "donor": pa.array([("é", "b", None, "a")[n % 4] for n in rows], pa.large_string()),
            "age": pa.array(rows % 50, pa.int32()),
            "score": pa.array(rows / 2, mask=rows % 5 == 0),
            "is_primary": rows % 2 == 0,
        }
    )


def var_of(ids):
    numbers = range(len(ids))
    return pa.table(
        {
            "soma_joinid": pa.array(ids, pa.int64()),
            "feature_id": [f"E{n}" for n in numbers],
            "feature_name": pa.array([f"g{max(n, 1)}" for n in numbers]).dictionary_encode(),
            "length": [n * 10 for n in numbers],
        }
    )


def counts(rows, columns, dtype="float32", seed=0):
    """Every seventh row has no entries."""
    values = np.random.default_rng(seed).integers(-200, 100, (rows, columns)).clip(0)
    values[::7] = 0
    return values.astype(dtype)


def write_entries(uri, cells, genes, values, context=None):
    entries = pa.table({"soma_dim_0": cells, "soma_dim_1": genes, "soma_data": values})
    with tiledbsoma.open(str(uri), "w", context=context) as array:
        array.write(entries)


def _add_frame(parent, name, table):
    domain = [(0, int(table["soma_joinid"].to_numpy().max()))]
    frame = parent.add_new_dataframe(name, schema=table.schema, domain=domain)
    # The handle that makes a frame would drop its categories.
    with tiledbsoma.open(frame.uri, "w", context=parent.context) as reopened:
        reopened.write(table)


def write(uri, cells, genes, layers, *, dense=(), fragments=1, others=(), context=None):
    """An experiment with those joinids. `others` are measurements with no layer."""
    cells, genes = np.asarray(cells), np.asarray(genes)
    shape = int(cells.max()) + 1, int(genes.max()) + 1
    with tiledbsoma.Experiment.create(str(uri), context=context) as experiment:
        _add_frame(experiment, "obs", obs_of(cells))
        measurements = experiment.add_new_collection("ms")
        for name in (*others, "RNA"):
            measurement = measurements.add_new_collection(name, tiledbsoma.Measurement)
            _add_frame(measurement, "var", var_of(genes if name == "RNA" else genes[:3]))
            matrices = measurement.add_new_collection("X")
        for name, values in layers.items():
            kind = pa.from_numpy_dtype(values.dtype)
            if name in dense:
                array = matrices.add_new_dense_ndarray(name, type=kind, shape=shape)
                whole = np.zeros(shape, values.dtype)
                whole[np.ix_(cells, genes)] = values
                array.write((slice(None), slice(None)), pa.Tensor.from_numpy(whole))
                continue
            array = matrices.add_new_sparse_ndarray(
                name, type=kind, shape=shape, platform_config=DUPLICATES
            )
            rows, columns = values.nonzero()
            for part in range(fragments if len(rows) else 0):
                r, c = rows[part::fragments], columns[part::fragments]
                write_entries(array.uri, cells[r], genes[c], values[r, c], context)
    return str(uri)


def query_of(experiment, obs_filter=None, obs_ids=None, genes=None):
    coords = () if obs_ids is None else (obs_ids,)
    return experiment.axis_query(
        "RNA",
        obs_query=tiledbsoma.AxisQuery(value_filter=obs_filter, coords=coords),
        var_query=tiledbsoma.AxisQuery(value_filter=genes),
    )


def theirs(uri, layer="raw", **choices):
    """The ids of cells and of genes, and the matrix, as an axis query gives them."""
    with tiledbsoma.open(uri) as experiment, query_of(experiment, **choices) as query:
        cells, genes = np.sort(query.obs_joinids()), np.sort(query.var_joinids())
        rows, columns, values = (c.to_numpy() for c in query.X(layer).tables().concat().columns)
    places = np.searchsorted(cells, rows), np.searchsorted(genes, columns)
    matrix = scipy.sparse.coo_array((values, places), (len(cells), len(genes)))
    return cells, genes, matrix.toarray()


def joined(batches):
    """The ids and the matrix of an epoch."""
    batches = list(batches)
    return [np.concatenate([batch[name] for batch in batches]) for name in ("soma_joinid", "X")]


def assert_epoch(batches, cells, matrix):
    """Each of those cells came once, with its own row."""
    ids, rows = joined(batches)
    order = np.argsort(ids)
    np.testing.assert_array_equal(ids[order], cells)
    np.testing.assert_array_equal(rows[order], matrix)


def assert_table(table, cells, genes, matrix):
    ids, rows = joined(hr.Loader(table, 100, num_workers=2))
    np.testing.assert_array_equal(ids, cells)
    np.testing.assert_array_equal(table.var["soma_joinid"], genes)
    np.testing.assert_array_equal(rows, matrix)
