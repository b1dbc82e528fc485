"""Readers of single-cell matrices.

    anndata_*      read_h5ad and read_anndata; start at anndata_reader
    tree           groups and arrays, which hdf5* and zarr_* provide for each store
    soma, tiledb   read_soma

The other modules are about matrices, genes and annotations, wherever those are stored.
"""
