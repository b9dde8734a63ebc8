"""Safe access to files, on disks and at URLs: digests, atomic writes, locks, retries, and limits on parsing.

It may use only `errors`.
"""
