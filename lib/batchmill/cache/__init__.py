"""The cache format, and reading it."""
