"""Imaging pipelines, written alike in te and in Halide, beside Halide's autoschedulers."""
