"""`mix`, and how a loader reads a mixture."""
