"""Writing h5ad files, by anndata and by hand, and reading them both ways."""

import warnings

import anndata
import h5py
import numpy as np
import pandas as pd
import scipy.sparse

import headrace as hr


def counts(rows=150, columns=23, dtype="float32", seed=0, density=0.3):
    """Small whole numbers. The first, the last and one more row are empty."""
    rng = np.random.default_rng(seed)
    values = rng.integers(1, 100, (rows, columns)) * (rng.random((rows, columns)) < density)
    values[:1] = values[-1:] = values[7:8] = 0
    return values.astype(dtype)


def names(prefix, count):
    return [f"{prefix}{number}" for number in range(count)]


def cells(matrix, obs=None, var=None, genes=None, prefix="c", **more):
    rows, columns = matrix.shape
    with warnings.catch_warnings(action="ignore"):  # of names that come twice
        obs = pd.DataFrame(obs or {}, pd.Index(names(prefix, rows), object))
        var = pd.DataFrame(var or {}, list(genes or names("g", columns)))
        return anndata.AnnData(matrix, obs, var, **more)


def save(path, data, compression=None):
    with warnings.catch_warnings(action="ignore"):
        options = {"compression": compression, "convert_strings_to_categoricals": False}
        anndata.io.write_h5ad(path, data, **options)
    return path


def write(path, matrix, obs=None, var=None, genes=None, compression=None, **more):
    return save(path, cells(matrix, obs, var, genes, path.stem, **more), compression)


def records(**columns):
    return np.rec.fromarrays([np.array(each) for each in columns.values()], names=list(columns))


def put_matrix(root, name, matrix, index_type=None, **options):
    """The options are h5py's. SciPy's entries are kept as they are."""
    if isinstance(matrix, np.ndarray):
        root.create_dataset(name, data=matrix, **options)
        return
    group = root.create_group(name)
    group.attrs.update(h5sparse_format=matrix.format, h5sparse_shape=matrix.shape)
    group.create_dataset("data", data=matrix.data, **options)
    for part in ("indices", "indptr"):
        own = options | {"dtype": index_type, "maxshape": (None,)} if options else {}
        group.create_dataset(part, data=np.asarray(getattr(matrix, part), index_type), **own)


def put_names(root, rows, columns):
    root["obs"] = records(index=np.array(names("c", rows), "S"))
    root["var"] = records(index=np.array(names("g", columns), "S"))


def write_by_hand(path, matrix, file_options=None, **options):
    """As anndata 0.6 did. That is several times as quick, to write and to read."""
    with h5py.File(path, "w", **(file_options or {})) as root:
        put_names(root, *matrix.shape)
        put_matrix(root, "X", matrix, **options)
    return path


def by_anndata(path):
    with warnings.catch_warnings(action="ignore"):  # of old formats
        return anndata.read_h5ad(path)


def as_dense(matrix):
    if scipy.sparse.issparse(matrix):
        return matrix.toarray()
    return np.asarray(matrix.to_dense() if hasattr(matrix, "to_dense") else matrix)


def whole(table, **options):
    """The table as one batch."""
    (batch,) = hr.Loader(table, len(table), **{"num_workers": 0} | options)
    return batch


def matrix_of(table, name="X"):
    return whole(table.select(name).with_fields(**{name: hr.Dense("float64")}))[name]


def assert_holds(table, matrix, name="X"):
    """Both as a whole, and when scattered rows are read."""
    expected = as_dense(matrix)
    np.testing.assert_array_equal(matrix_of(table, name), expected)
    some = np.random.default_rng(0).integers(0, len(table), 20)
    np.testing.assert_array_equal(matrix_of(table.take(some), name), expected[some])
