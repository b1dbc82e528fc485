"""All that depends on the internals of Lightning, Accelerate and datasets. None is imported."""
