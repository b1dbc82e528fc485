"""Readers of single-cell matrices."""
