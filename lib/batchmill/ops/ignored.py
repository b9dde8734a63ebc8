"""The target that a loss skips. It has a module of its own, since builds use it without torch."""

IGNORED = -100  # the default `ignore_index` of torch's losses
