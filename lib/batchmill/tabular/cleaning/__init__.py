"""What a recipe does to its rows after reading them: `transform`, `keep` and `dedup`. See docs/cleaning.md.

`scripts` finds a user's script, `sandbox` loads it on a worker, and `transform` calls it for each row.
`dedup` declares the stages that find duplicates, whose shards are in `fingerprints` and `matching`.
"""
