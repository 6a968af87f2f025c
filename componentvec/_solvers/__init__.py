"""Solvers with names. SciPy is imported when the first of them is used."""
