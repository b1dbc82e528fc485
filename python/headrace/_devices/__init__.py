"""Delivering batches to a device. Only `copying` and `nested` import torch."""
