"""Statistics, decoded samples and the HTML page that shows them.

It may use `registry` and the layers below it.
"""
