"""Text paired with the region features of a picture: Oscar's pre-training data. See docs/region_text.md.

A sample is a row of a corpus. The row holds text a, and its ids point at rows of three other files: the picture's
label, the picture's features, and for a question its answer. Text b is that answer, or else the label's tags.

`plan`, `corpus_stages` and `shared_stages` declare a build. Their shards are in `corpus`, `indexing`, `labels`,
`selection`, `features`, `tokenizing` and `batching`, in about the order in which they run. `corpus_yaml` and
`needed_files` find the files, `decoding` and `layouts` read one of their rows, and `notes` says what was odd in them.
`tables` describes what is stored, and `collation` makes batches of it. `checkpoint_tokenizer` is the tokenizer that
`upstream` gives to Oscar's loop.

The kind may use the layers below `kinds`, and no other kind. Only `collation` imports torch at its top.
"""

from batchmill.kinds.region_text import upstream

__all__ = ["upstream"]
