"""The reader of JSON and JSON Lines files."""
