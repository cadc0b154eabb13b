"""One computation spelled in several ways, which should all run at the same speed."""
