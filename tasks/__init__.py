"""One Prefect task for each step, and the Dask cluster that runs their shards.

It may use `batchmill`. It is imported as `flows.tasks`, so its modules import each other by relative names.
"""
