"""Caches of compiled kernels, on disk and in memory, and their keys."""
