"""Building: stages, keys, the store and publishing."""
