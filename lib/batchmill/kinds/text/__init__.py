"""Tables of labelled text, and text for language models. See docs/text.md.

`plan` declares the stages of a build. A row of a table passes through these modules:

1. `samples` checks and cleans its cells. It reads targets with `values`, `answers` and `label_sets`.
   `column_reading` decides what depends on a whole column.
2. `tokenizing` turns its texts into ids, with the word tokenizer that `lexicon` saved or a Hugging Face tokenizer.
   Those are applied in `by_words` and `by_hub`, which both give an `outcome` with the `tokenized` columns.
3. `vocab` numbers the words, characters, features and labels of all rows, or takes them from `saved_vocab`.
4. `batching` and `framing` give it the final ids, and cut, pad and wrap it as its frame says (see `frames`).
   `tables` lists the stored columns. With `stride`, `windows` first makes several samples of it.
   With `pack`, `packing` then joins it with other rows.
5. `collation` makes batches of stored rows, at training time. `mixing` says which caches may be mixed.

`combinations` checks which keys of a `recipe` go together, `conf` reads a NeuronBlocks conf as such keys, and `names`
has the names with a meaning. `upstream_rows` serves `upstream`. `guessing` proposes a recipe for `batchmill init`.

It may use `kind` and the layers below it, but no other kind. Only `collation` and `prediction` import torch.
"""

from batchmill.kinds.text import upstream

__all__ = ["upstream"]
