"""The schedule rules for GPUs. They know a device only by the limits that its `Target` gives."""
