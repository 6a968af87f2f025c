"""Names on both dimensions of a matrix, and the linear algebra that carries them."""
