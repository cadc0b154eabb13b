"""Scientific and imaging kernels, written as users write them, beside numba, SciPy and OpenCV."""
