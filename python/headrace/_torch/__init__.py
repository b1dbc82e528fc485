"""The replacement for PyTorch's DataLoader, its samplers, and ``install``."""
