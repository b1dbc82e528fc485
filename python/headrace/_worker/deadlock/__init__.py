"""Proving, inside a worker process, that a timed wait will never end."""
