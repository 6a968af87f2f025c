"""A buffer with an axis: reading it and writing it, by name and by position."""
