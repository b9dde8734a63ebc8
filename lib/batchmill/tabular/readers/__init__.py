"""A reader for each format of table. `tabular/reader.py` is their interface.

Like the rest of `tabular`, they may use `pipeline` and the layers below it.
"""
