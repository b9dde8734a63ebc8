"""Input files: their digests, where shards cut them, and readers for lines, JSON, pickles, tables and HDF5.

It may use `columns`, `recipe` and the layers below them.
"""
