"""Recurrences over two axes, run with one row in each lane."""
