"""Image augmentation: what is drawn for each image, and applying it on a CPU or on a GPU.

Like the rest of `ops`, it may use `columns`, `recipe` and the layers below them.
"""
