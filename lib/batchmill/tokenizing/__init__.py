"""From text to ids: Hugging Face and SentencePiece tokenizers, word tokenizers, vocabularies and word vectors.

It may use `pipeline` and the layers below it.
"""
