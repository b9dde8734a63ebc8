"""Safe access to files: digests, atomic writes, locks, retries, and limits on parsing.

It may use only `errors`.
"""
