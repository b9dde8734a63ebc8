"""Several caches in one loader.

`schedule` gives each place of an epoch to a source, and `course` counts what each source has given since epoch 0.
`collation` and `joining` make one batch of rows from several sources, by the `rules` of their kind.
"""
