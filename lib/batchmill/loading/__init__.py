"""From an opened cache to an epoch of batches."""
