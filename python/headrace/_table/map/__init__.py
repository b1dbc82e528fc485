"""Users' functions over record batches, and the steps that wait until the table is used."""
