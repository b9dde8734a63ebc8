"""Functions on tensors: draws, masking, sampling, images, and moving rows to a device.

It may use `columns`, `recipe` and the layers below them.
"""
