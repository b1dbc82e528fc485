"""The reader of CSV and TSV files."""
