"""The optimizers' search space, and everything that is carried into it and back."""
