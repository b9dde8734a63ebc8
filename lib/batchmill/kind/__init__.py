"""What a kind implements: the `Kind` base class, and what kinds give to the report.

It may use `guessing`, `tabular`, `tokenizing`, `loading` and the layers below them.
"""

from batchmill.kind.interface import EXAMPLES, Exported, Kind, KindContents

__all__ = ["EXAMPLES", "Exported", "Kind", "KindContents"]
