"""Building: stages and their shards, keys, the store, bad rows and publishing. It knows no kind.

It may use `cache`, `sources`, `ops` and the layers below them.
"""
