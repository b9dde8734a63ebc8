"""Texts that belong together: a source and its target, or texts to embed. See docs/text_pairs.md.

`plan` declares the stages with `kind.token_plan`. `tokenizer` learns how each side is framed, and `tokenizing` gives a
row its final ids. `guessing` proposes a recipe for `batchmill init`.

It may use `kind` and the layers below it, but no other kind. Only `collation` and `prediction` import torch.
"""
