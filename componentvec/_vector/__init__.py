"""The public containers of one axis, and the functions that make them."""
