"""Photos with captions, questions or classes: BEiT-3's tasks, and your own. See docs/image_text.md.

A build starts in `plan` and `index_stages`, which declare the stages. Their shards are, in the order of a build:

- `karpathy`, `nlvr2`, `vqa` with `vqa_answers`, `imagenet`, `photo_folders`, `table_labels` and `table_captions`,
  which read a task's files into the samples of `indexing`;
- `processor`, which finds out how the recipe's `model` prepares images;
- `tokenizing`, which turns the samples' texts into ids, and `features`, which decodes the images in the `catalog`;
- `batching`, which joins samples, ids and images, and leaves out the bad samples.

`collation`, `prediction`, `inspection`, `export` and `upstream` read a finished cache. `tables` has the names that both
sides share, and `pixels` the resizing. `classification` declares the index stages of that task,
`photo_tables` those of a user's tables, and `attached` finds the photos that such a table holds itself.
`class_folders` lists a folder of classes, and `task_rules` has the keys and defaults of each task. `notes` is what a
build says about labels, and `folder_notes` what it says about class folders.
`guessing` proposes a recipe for `batchmill init`, and `references` gives `upstream` what captions are scored against.

The kind may use `batchmill.kind` and the layers below it, but no other kind. Importing `plan` must not load torch.
"""

from batchmill.kinds.image_text import upstream

__all__ = ["upstream"]
