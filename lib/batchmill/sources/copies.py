"""Input files that workers need not see, such as a user's script. They read a copy in the store."""

from dataclasses import dataclass
from pathlib import Path

from batchmill.errors import CacheError
from batchmill.sources.inputs import InputFile, Inputs
from batchmill.storage.files import digest_bytes, fault_of, write_atomically

SUFFIX = ".copy"


@dataclass(frozen=True, kw_only=True)
class CopiedFile(InputFile):
    copy: Path

    def read(self) -> bytes:
        content = self.copy.read_bytes()
        if digest_bytes(content) != self.digest:
            raise CacheError(f"{self.copy} in the store is damaged. Build again, and it will be written anew.")
        return content


def copied(path: Path, inputs: Inputs) -> CopiedFile:
    file = inputs.file(path)
    copy = inputs.memory / f"{file.digest}{SUFFIX}"
    if fault_of(copy, file.size, file.digest):
        write_atomically(copy, file.read())
    inputs.scripts.add(path)
    return CopiedFile(path, file.digest, file.size, file.times, copy=copy)
