"""One Prefect task for each step, and the Dask cluster that runs their shards."""
