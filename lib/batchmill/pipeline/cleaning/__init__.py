"""Removing old versions of caches, and results that no cache uses.

Like the rest of `pipeline`, it may use `cache`, `sources`, `ops` and the layers below them.
"""
