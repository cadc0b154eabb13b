"""Plans, moves and costs for GPUs, which know a device only by what its `Target` says."""
