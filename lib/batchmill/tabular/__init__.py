"""Tables in any format: their headers, their cells, held-out splits, and their index stages.

It may use `pipeline` and the layers below it.
"""
