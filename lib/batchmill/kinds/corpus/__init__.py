"""A stream of tokens, for pre-training. See docs/corpus.md.

The cache stores whole documents, and the engine cuts them into windows at load time; see `cache/windows.py`.

It may use `kind` and the layers below it, but no other kind. Only `collation` and `prediction` import torch.
"""
