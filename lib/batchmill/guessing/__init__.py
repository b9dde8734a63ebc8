"""A first look at data that has no recipe yet: its files, its splits and its columns. A kind makes a recipe of that.

It may use `tabular` and the layers below it.
"""
