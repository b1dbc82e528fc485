"""Finding files, stores, credentials and ranged reads."""
