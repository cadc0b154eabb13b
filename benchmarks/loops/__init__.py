"""Loops over a state, beside plain numba loops and the libraries."""
