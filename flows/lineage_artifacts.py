"""A cache's lineage in the Prefect UI: a diagram, and a table of its inputs."""

import re
from collections.abc import Iterator, Sequence

from prefect.artifacts import create_markdown_artifact
from rich import filesize

from batchmill.cache.input_folders import by_folder
from batchmill.cache.lineage_graph import Node, lineage_graph, readers_by_input
from batchmill.cache.manifest import Lineage, Manifest
from batchmill.errors import counted, printable
from flows.tasks import artifact_keys
from flows.ui_tables import Heading, Remark, Row, even_share, post_table, with_long_words_broken

SHOWN_FOLDERS = 200
SHOWN_INPUTS = 1000
INPUT_COLUMNS = ("input", "size", "read by")
LABEL_CHARS = 36  # the longest word that is left whole
# By default Mermaid wraps a label after about 15 characters, which runs the lines of several inputs together.
SETTINGS = "---\nconfig:\n  flowchart:\n    wrappingWidth: 380\n---"
# Mermaid's shape for each sort of node, around its label.
SHAPES = {"input": '("{}")', "stage": '["{}"]', "cache": '[("{}")]'}


def post_lineage(manifest: Manifest) -> None:
    inputs_key = artifact_keys.artifact_key(manifest.name, "inputs")
    count = counted(len(manifest.lineage.inputs), "input")
    post_table(inputs_key, f"{count}, by folder", INPUT_COLUMNS, input_rows(manifest.lineage))
    diagram = f"The artifact `{inputs_key}` has the full paths.\n\n```mermaid\n{mermaid(lineage_graph(manifest))}\n```"
    create_markdown_artifact(diagram, artifact_keys.artifact_key(manifest.name, "lineage"), "From inputs to the cache")


def input_rows(lineage: Lineage) -> Iterator[Row]:
    """Every input is counted under a folder. Where there are too many to name, the fullest folders give way."""
    folders = by_folder(lineage.inputs, SHOWN_FOLDERS)
    readers = readers_by_input(lineage)
    most = even_share(SHOWN_INPUTS, [len(folder.inputs) for folder in folders])
    for folder in folders:
        yield Heading(f"{folder.path} ({counted(len(folder.inputs), 'input')}, {filesize.decimal(folder.size)})")
        for record in folder.inputs[:most]:
            name = record.path.removeprefix(folder.path)
            yield name, filesize.decimal(record.size), ", ".join(readers[record.path])
        if unnamed := folder.inputs[most:]:
            last = unnamed[-1].path.removeprefix(folder.path)
            yield Remark(f"... and {len(unnamed):,} more, up to {last}. The command batchmill show lists them all.")


def mermaid(nodes: Sequence[Node]) -> str:
    lines = [SETTINGS, "flowchart TD"]
    for number, node in enumerate(nodes):
        lines.append(f"  n{number}" + SHAPES[node.sort].format(_label(node)))
        lines += [f"  n{parent} --> n{number}" for parent in node.parents]
    return "\n".join(lines)


def _label(node: Node) -> str:
    text = with_long_words_broken(printable("\n".join(node.lines)), LABEL_CHARS)
    return "<br/>".join(map(_escaped, text.split("\n")))


def _escaped(text: str) -> str:
    """All but letters, digits and spaces become Mermaid's entity codes."""
    return re.sub(r"[^A-Za-z0-9 ]", lambda match: f"#{ord(match[0])};", text)
