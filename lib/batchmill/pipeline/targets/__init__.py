"""Making a version the current one of a cache, in a folder or in a bucket. Both end with the same layout.

Like the rest of `pipeline`, it may use `cache`, `sources`, `ops` and the layers below them.
"""
