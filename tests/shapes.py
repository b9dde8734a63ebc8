"""Holding a batch against the dtypes and shapes that its manifest states, such as `int64 [B*5+1, L]`."""

import math


def value_of(expression, sizes):
    """Of a sum of products of numbers and known letters."""
    terms = [term.split("*") for term in expression.split("+")]
    return sum(math.prod(int(factor) if factor.isdigit() else sizes[factor] for factor in term) for term in terms)


def check_shapes(described, batch, samples, inputs=()):
    """A letter has one size in all keys. Each of the `inputs` of text has letters of its own."""
    assert described.keys() == batch.keys()
    sizes_by_input = {}
    for key, value in batch.items():
        dtype, shape = described[key].rstrip("]").split(" [")
        is_text = isinstance(value, list)
        assert dtype == ("str" if is_text else str(value.dtype).removeprefix("torch.")), key
        prefix = key.partition(".")[0]
        owner = prefix if prefix in inputs else next(iter(inputs), None)  # tags follow the first input
        sizes = sizes_by_input.setdefault(owner, {"B": samples})
        for said, size in zip(shape.split(", "), [len(value)] if is_text else value.shape, strict=True):
            if said.isalpha():
                sizes.setdefault(said, size)
            assert size == value_of(said, sizes), f"{key} is {described[key]}, with {sizes}"
