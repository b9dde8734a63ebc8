"""Dialogs about images, with candidate answers (options): VisDial. See docs/visual_dialog.md.

`plan` declares the build, whose shards are in `raw_file`, `indexing`, `preprocessed`, `tokenizing`, `vocab`, `images`,
`dense`, `features` and `batching`. The last of these also looks for `oddities`. `raw_stages` and `preprocessed_stages`
declare how each format is read, and `dialog_stages` is what those two share. For a folder of photos, `photo_stages`
adds the shards in `photos`, which run `vision_model`.
`collation`, `prediction`, `inspection`, `export` and `upstream` read a finished cache, and `tables` is what
both sides share.

The kind may use the layers below `kinds`, and no other kind. Nothing that `plan` imports may load torch.
"""

from batchmill.kinds.visual_dialog import upstream

__all__ = ["upstream"]
