"""Word tokenizers and BPE.

Like the rest of `tokenizing`, it may use `pipeline` and the layers below it.
"""
