"""Configuring and launching workers, and the code that runs in them."""
