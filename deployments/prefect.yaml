# Deploy from the folder that holds `recipes/`; the caches go to `caches/` beside it. docs/operations.md has the commands.
# The pool's concurrency limit of 1 keeps these three from overlapping each other.
name: batchmill
pull: []

definitions:
  # Each run starts in a temporary folder, so relative paths start at the one that you deploy from.
  places: &places
    folder: "{{ $PWD }}"
    out: caches
  pool: &pool
    name: batchmill

deployments:
  - name: nightly
    description: Builds every recipe in a folder. Unchanged shards are reused.
    entrypoint: flows.build_all.build_all
    parameters:
      <<: *places
      recipes: [recipes]
    work_pool: *pool
    schedules:
      - cron: "0 2 * * *"
        timezone: UTC
    concurrency_limit:
      limit: 1
      collision_strategy: CANCEL_NEW

  - name: on-demand
    description: Builds the recipes that you name in the form.
    entrypoint: flows.build_all.build_all
    parameters:
      <<: *places
      recipes: [recipes]
    work_pool: *pool
    concurrency_limit:
      limit: 1
      collision_strategy: ENQUEUE

  - name: weekly
    description: Verifies every cache. If all are sound, removes old versions and what no cache uses.
    entrypoint: flows.maintain.maintain
    parameters:
      <<: *places
      keep_days: 7
    work_pool: *pool
    schedules:
      - cron: "0 5 * * 0"
        timezone: UTC
    concurrency_limit:
      limit: 1
      collision_strategy: CANCEL_NEW
