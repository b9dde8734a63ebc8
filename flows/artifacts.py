"""What a run shows in the Prefect UI. Users' text goes into table cells and escaped labels, never into Markdown."""

import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import islice
from pathlib import Path

from prefect.artifacts import create_markdown_artifact, create_table_artifact
from rich import filesize

from batchmill.api.opening import looking_at
from batchmill.cache.contents import Contents
from batchmill.cache.lineage_graph import Node, lineage_graph
from batchmill.cache.manifest import Manifest
from batchmill.errors import cause_of, log
from batchmill.pipeline.build import Summary
from batchmill.pipeline.targets.bucket_cache import find_version
from batchmill.storage.transfers import Place
from flows.outcomes import Failure, Outcome

SHOWN_REJECTS = 200
# Mermaid's shape for each sort of node, around its label.
SHAPES = {"input": '[/"{}"/]', "stage": '["{}"]', "cache": '[("{}")]'}


def post_summary(outcomes: Sequence[Outcome]) -> None:
    with _never_failing():
        create_table_artifact(list(map(_summary_row, outcomes)), "summary", "Each dataset of this run")


def post_dataset(summary: Summary) -> None:
    # An artifact's key may hold only lowercase letters, digits and dashes.
    prefix = re.sub("[^a-z0-9]+", "-", summary.name.lower()).strip("-") or "dataset"
    with _never_failing():
        manifest = find_version(summary.path, summary.digest)
        stages = [stage.model_dump(include={"name", "step", "built", "reused", "seconds"}) for stage in summary.stages]
        create_table_artifact(stages, f"{prefix}-stages", "Shards built and reused, by stage")
        diagram = f"```mermaid\n{mermaid(lineage_graph(manifest))}\n```"
        create_markdown_artifact(diagram, f"{prefix}-lineage", "From the input files to the cache")
        _post_rejects(summary.path, manifest, f"{prefix}-rejects")
        _post_cleaning(summary.path, manifest, prefix)


def _post_cleaning(cache: Place, manifest: Manifest, prefix: str) -> None:
    counts = [{"split": name, **dict(count)} for name, split in manifest.splits.items() for count in split.counts]
    if not counts:
        return
    create_table_artifact(counts, f"{prefix}-cleaning", "The rows that are left after each step")
    if total := sum(count["dropped"] for count in counts):
        with _contents_of(cache, manifest) as contents:
            dropped = [
                {"split": split, "line": row.number, "cause": row.cause, "file": row.file}
                for split, row in islice(contents.dropped(), SHOWN_REJECTS)
            ]
        create_table_artifact(
            dropped, f"{prefix}-dropped", f"{len(dropped):,} of the {total:,} rows dropped on purpose"
        )


def _post_rejects(cache: Place, manifest: Manifest, key: str) -> None:
    total = sum(split.rejected for split in manifest.splits.values())
    if not total:
        return
    with _contents_of(cache, manifest) as contents:
        rejects = [
            {"split": split, "line": reject.number, "cause": reject.explanation, "file": reject.file}
            for split, reject in islice(contents.rejects(), SHOWN_REJECTS)
        ]
    create_table_artifact(rejects, key, f"{len(rejects):,} of the {total:,} rows left out")


def _contents_of(cache: Place, manifest: Manifest) -> AbstractContextManager[Contents]:
    if isinstance(cache, Path):
        return nullcontext(Contents(cache, manifest))
    return looking_at(str(cache), manifest.digest)


def _summary_row(outcome: Outcome) -> dict[str, object]:
    if isinstance(outcome, Failure):
        blanks = dict.fromkeys(("samples", "size", "built", "reused", "seconds"), "")
        return {"dataset": outcome.name, "result": f"failed: {outcome.message}", **blanks}
    return {
        "dataset": outcome.name,
        "result": outcome.digest,
        "samples": ", ".join(f"{name} {count:,}" for name, count in outcome.samples.items()),
        "size": filesize.decimal(outcome.size),
        "built": sum(stage.built for stage in outcome.stages),
        "reused": sum(stage.reused for stage in outcome.stages),
        "seconds": round(outcome.seconds, 1),
    }


def mermaid(nodes: Sequence[Node]) -> str:
    lines = ["flowchart TD"]
    for number, node in enumerate(nodes):
        label = "<br/>".join(map(_escaped, node.lines))
        lines.append(f"  n{number}" + SHAPES[node.sort].format(label))
        lines += [f"  n{parent} --> n{number}" for parent in node.parents]
    return "\n".join(lines)


def _escaped(text: str) -> str:
    """All but letters, digits and spaces become Mermaid's entity codes."""
    return re.sub(r"[^A-Za-z0-9 ]", lambda match: f"#{ord(match[0])};", text)


@contextmanager
def _never_failing() -> Iterator[None]:
    """The caches are built by now, so a fault of the server is only a warning."""
    try:
        yield
    except Exception as error:
        log.warning("the run's artifacts were not saved: %s", cause_of(error))
