"""The field classes, and collation."""
