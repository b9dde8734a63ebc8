"""The cache format: the manifest, origins, checks for damage, and the tables of one version.

It may use `columns`, `recipe` and the layers below them.
"""
