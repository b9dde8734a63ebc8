"""What the index stage stores of one file, without the rest of a build."""

from batchmill.sources.inputs import Inputs
from batchmill.tabular import index
from batchmill.tabular.asked import Asked
from batchmill.tabular.format_keys import chosen_reader
from batchmill.tabular.options import Reading
from batchmill.tabular.reader import Needs, TableFile


class _Parts(list):
    def part(self, _name, columns):
        self.append(columns)


def stored_rows(folder, name, content, wanted, other_names=(), **keys):
    """By line or record: the row's cells, or its fault."""
    path = folder / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    reading = Reading(**keys)
    asked = Asked(wanted, other_names=dict(other_names), chunk_bytes=1 << 30)
    table = TableFile(path, reading, Needs(wanted, (), wanted), wanted, asked, Inputs(folder / "notes"))
    (planned,) = chosen_reader(path, reading).shards(table)
    planned.shard(parts := _Parts())
    (part,) = parts
    cells = zip(*(index._stored_cells(part, position) for position in range(len(wanted))), strict=True)
    rows = zip(part["line"].tolist(), part["fault"].to_pylist(), cells, strict=True)
    return {planned.source.offset + line: fault or list(row) for line, fault, row in rows}
