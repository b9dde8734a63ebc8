"""The CPU's hot loops in C, and the means to build and call them. Each loop equals slower code in torch or NumPy.

It may use only `errors`.
"""
