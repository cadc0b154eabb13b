"""A second set of kernels, held out while the planner was written."""
