"""Columns of arrays, the part files that hold them, and gathering rows from those files.

It may use `storage` and `errors`.
"""
