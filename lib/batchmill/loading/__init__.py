"""From an opened cache to an epoch of batches: order, ranks, state, prefetching, and the way to the device.

It may use `pipeline` and the layers below it.
"""
