"""The peers of the second set, in the form of those of the first."""
