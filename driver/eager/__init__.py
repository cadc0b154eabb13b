"""The eager front end: functions of tensors, traced and compiled when called on arrays."""
