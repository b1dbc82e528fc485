"""`Table.cache`: the cache file, and the fingerprint that tells whether it is up to date."""
