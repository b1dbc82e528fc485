"""Order options, the indexed and stream orders, and their states. Nothing here imports torch."""
