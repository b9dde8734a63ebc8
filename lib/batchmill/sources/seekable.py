"""Binary formats that are not read from start to end, and so need a file that is not packed."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from batchmill.sources.inputs import InputFile
from batchmill.sources.streams import unpacked


@contextmanager
def seekable(file: InputFile, compression: str | None) -> Iterator[IO[bytes]]:
    """The file itself, or else a temporary one with its unpacked content."""
    with file.open() as raw:
        if compression is None:
            yield raw
            return
        with tempfile.TemporaryFile() as copy:
            with unpacked(file.path, raw, compression) as stream:
                shutil.copyfileobj(stream, copy)
            copy.seek(0)
            yield copy
