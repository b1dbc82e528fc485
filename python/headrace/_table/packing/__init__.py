"""Token files as documents, packing documents into rows, and flattened batches."""
