"""The flow that verifies every cache in a folder, and then cleans it."""

from typing import Annotated

from prefect import State, flow, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.states import Failed
from pydantic import Field
from rich import filesize

from batchmill.errors import CacheError, counted, printable
from batchmill.pipeline.cleaning.clean import caches_in, clean
from batchmill.pipeline.destination import KEEP_DAYS, Destination, folder_or_bucket
from batchmill.pipeline.verifying import verify
from flows.dead_runs import claim_this_run, tidy_earlier_runs
from flows.parameters import Out, StartFolder, StoreFolder, start_folder
from flows.run_log import literally
from flows.ui_tables import post_table


@flow(name="batchmill-maintain", persist_result=False)
def maintain(
    out: Out = "caches",
    store: StoreFolder = None,
    folder: StartFolder = None,
    keep_days: Annotated[float, Field(ge=0)] = KEEP_DAYS,
    dry_run: bool = False,
) -> State[None] | None:
    """Hash every cache, and mark what is damaged. If all are sound, remove old versions and what no cache uses.

    Args:
        keep_days: How long a replaced version stays, and an unused result in the store.
        dry_run: Only say what would be removed.
    """
    claim_this_run()
    tidy_earlier_runs()
    destination = Destination.of(out, store, start_folder(folder, out, store))
    rows, faults = [], []
    for cache in caches_in(destination.out):
        named_task = verify_cache.with_options(task_run_name=literally(f"verify {cache.name}"))
        try:
            result = named_task(str(cache))
        except CacheError as error:
            result = str(error)
            faults.append(result)
        rows.append((cache.name, result))
    post_table("verified", "Each cache of this run", ("cache", "result"), rows)
    verdict = f"Found {len(rows) - len(faults):,} of {counted(len(rows), 'cache')} sound."
    if faults:  # an old version may be the only sound one
        message = printable("\n".join([verdict, *faults, "Nothing was cleaned."]))
        get_run_logger().error("%s", message)
        return Failed(message=message)
    cleaned = clean_folder(str(destination.out), str(destination.store), keep_days, dry_run)
    get_run_logger().info("%s\n%s", verdict, printable(cleaned))
    return None


@task(name="verify", cache_policy=NO_CACHE, persist_result=False)
def verify_cache(cache: str) -> str:
    size = verify(folder_or_bucket(cache, "the cache"))
    result = f"sound: {filesize.decimal(size)} checked"
    get_run_logger().info("%s is %s", printable(cache), result)
    return result


@task(name="clean", task_run_name="clean", cache_policy=NO_CACHE, persist_result=False)
def clean_folder(out: str, store: str, keep_days: float, dry_run: bool) -> str:
    return str(clean(Destination.of(out, store), keep_days, dry_run))
