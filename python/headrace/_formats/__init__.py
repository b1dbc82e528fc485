"""One reader for each format. These need pyarrow, and are imported only on first use."""
