# From the repository's root, with PREFECT_API_URL set and batchmill installed where the worker runs:
#   prefect work-pool create batchmill --type process
#   BATCHMILL_RECIPES=/data/recipes BATCHMILL_OUT=/data/caches \
#     prefect --no-prompt deploy --all --prefect-file deployments/prefect.yaml
#   prefect worker start --pool batchmill
# Both paths must be absolute, since each run starts in a temporary folder.
name: batchmill
pull: []

deployments:
  - name: nightly
    description: Builds every recipe in a folder. Unchanged shards are reused.
    entrypoint: flows.build_all.build_all
    parameters:
      recipes: ["{{ $BATCHMILL_RECIPES }}"]
      out: "{{ $BATCHMILL_OUT }}"
    work_pool:
      name: batchmill
    schedules:
      - cron: "0 2 * * *"
        timezone: UTC
    concurrency_limit:
      limit: 1
      collision_strategy: CANCEL_NEW
