"""Files that workers need not see, such as a user's script. They read a copy in the store."""

from dataclasses import dataclass
from pathlib import Path

from batchmill.errors import CacheError
from batchmill.sources.inputs import InputFile, Inputs
from batchmill.storage.files import fault_of, write_atomically
from batchmill.storage.remote import Remote
from batchmill.storage.scratch import own_scratch

SUFFIX = ".copy"


@dataclass(frozen=True, kw_only=True)
class CopiedFile(InputFile):
    copy: Path | Remote

    def checked_copy(self) -> Path:
        if isinstance(self.copy, Remote):
            return own_scratch().fetch(self.copy, self.size, self.digest)
        if fault_of(self.copy, self.size, self.digest):
            raise CacheError(f"{self.copy} in the store is damaged. Build again, and it will be written anew.")
        return self.copy

    def read(self) -> bytes:
        return self.checked_copy().read_bytes()


def copied(path: Path, inputs: Inputs) -> CopiedFile:
    file = inputs.file(path)
    copy = inputs.memory / f"{file.digest}{SUFFIX}"
    if fault_of(copy, file.size, file.digest):
        write_atomically(copy, file.read())
    inputs.scripts.add(path)
    return CopiedFile(path, file.digest, file.size, file.times, copy=inputs.share(copy))


def shared(file: InputFile, inputs: Inputs) -> CopiedFile:
    """For a file that lies among the notes, under a name that holds its digest."""
    return CopiedFile(file.path, file.digest, file.size, copy=inputs.share(file.path))
