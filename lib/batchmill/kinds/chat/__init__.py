"""Conversations for fine-tuning, with targets on what the model must generate. See docs/chat.md.

`plan` declares the stages of a build. A row of a table passes through these modules:

1. `conversations` reads any of its forms as messages, from the cells that `needs` has asked for.
2. `turns` prints them with the `template` that `tokenizer` saved, and finds the targets in that text.
   If the template refuses a message, it tries the other `spellings`.
3. `tokenizing` turns text and targets into ids and runs, and cuts them. `pieces` is its quick way to the tokens.
4. `collation` makes batches of stored rows, at training time.

It may use `kind` and the layers below it, but no other kind. Only `collation` and `prediction` import torch.
"""
