"""Tuning records: their file format, their look-up, and building under the best one."""
