"""Tables. This package needs pyarrow, and is imported only when one is asked for."""
