"""Operators and the array protocols, for vectors and matrices alike."""
