"""The cache format: the manifest, origins, checks for damage, and one version's tables, on a disk or at a URL.

It may use `columns`, `recipe` and the layers below them.
"""
