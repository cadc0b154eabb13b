"""What is computed, and in which kernels."""
