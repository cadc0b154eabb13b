"""Profiles of kernels, and the measured limits of the machine to compare them with."""
