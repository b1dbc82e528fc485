"""The reader of Parquet files."""
