"""What a kind implements, and the version of a cache that its methods are given."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from batchmill.cache.checks import check
from batchmill.cache.contents import Contents
from batchmill.cache.manifest import Manifest, NewerFormat, Stored, find_manifest
from batchmill.cache.origins import Origin, trace
from batchmill.cache.remote_files import RemoteFiles
from batchmill.cache.remote_opening import RemoteCache, open_remote
from batchmill.columns.arrays import Array, Columns
from batchmill.errors import CacheError, InputError, bullets, needing_packages, quoted
from batchmill.kind.measures import Measures, measure_any
from batchmill.kind.shown import Shown, show_any
from batchmill.loading.arguments import chosen_windows, sample_positions
from batchmill.loading.mixing.rules import Mixing
from batchmill.loading.served import Batch, BatchJobs, Link, ServedContents
from batchmill.pipeline.stage import Plan
from batchmill.recipe import Recipe
from batchmill.recipe.explaining import explain, unknown_settings
from batchmill.sources.inputs import Inputs
from batchmill.tokenizing import hub_tokenizer, piece_tokenizer

if TYPE_CHECKING:
    import torch

    from batchmill.guessing.guess import Guess, Look
    from batchmill.loading.request import Request

EXAMPLES = Path(__file__).parents[1] / "examples"

# What an export holds, by name: the function that writes a file, or the folder that a link should lead to.
Exported = Mapping[str, Callable[[Path], None] | Path]


class Kind:
    """A family of datasets. It needs `recipe`, `example`, `plan` and `collate`, and the rest is optional.

    Subclass it, or pass those members to the constructor. Importing a kind should not import torch.
    A sample is a row of its split's table, unless the kind asks for windows; see `cache/windows.py`.
    """

    recipe: type[Recipe]
    example: Path  # a folder with a recipe.toml
    padded = False  # collation gets ragged columns as matrices, padded with zeros

    def __init__(
        self,
        recipe: type[Recipe] | None = None,
        plan: Callable[[Any, Inputs], Plan] | None = None,
        collate: Callable[[Request], Batch] | None = None,
        example: Path | None = None,
        encode: Callable[[KindContents, Sequence[Mapping[str, Any]], torch.device], Batch] | None = None,
        decode: Callable[[KindContents, Any, Batch | None], Any] | None = None,
        padded: bool | None = None,
        check_augment: Callable[[Contents, str, Any], None] | None = None,
        lengths: Callable[[Contents, str, Array], Array | None] | None = None,
        in_bulk: object = None,
        export: Callable[[KindContents], Exported] | None = None,
        measure: Callable[[KindContents, str, Array], Measures] | None = None,
        show: Callable[[KindContents, Batch], Shown] | None = None,
        mixing: Callable[[Contents], Mixing] | None = None,
        link: Callable[[Contents, str], Link | None] | None = None,
    ) -> None:
        """Each argument that is given replaces the member of its name. `in_bulk` is accepted and never called."""
        members = {
            "recipe": recipe,
            "plan": plan,
            "collate": collate,
            "example": example,
            "encode": encode,
            "decode": decode,
            "padded": padded,
            "check_augment": check_augment,
            "lengths": lengths,
            "export": export,
            "measure": measure,
            "show": show,
            "mixing": mixing,
            "link": link,
        }
        for name, member in members.items():
            if member is not None:
                setattr(self, name, member)

    def plan(self, recipe: Any, inputs: Inputs) -> Plan:
        """The stages that build a cache from an instance of `self.recipe`."""
        raise NotImplementedError

    def collate(self, request: Request) -> Batch:
        """One batch from its stored rows, on their device."""
        raise NotImplementedError

    def encode(self, contents: KindContents, rows: Sequence[Mapping[str, Any]], device: torch.device) -> Batch:
        """New rows as one batch, by the rules that built the cache."""
        raise InputError(f"a cache of kind `{contents.manifest.kind}` cannot encode new rows")

    def decode(self, contents: KindContents, output: Any, batch: Batch | None) -> Any:
        """A model's output as labels, tags or answers."""
        raise InputError(f"a cache of kind `{contents.manifest.kind}` has nothing to decode")

    def export(self, contents: KindContents) -> Exported:
        """The files that the kind's original loader reads. Nothing is written yet."""
        raise InputError(f"a cache of kind `{contents.manifest.kind}` has no export")

    def check_augment(self, contents: Contents, split: str, augment: Any) -> None:
        """Refuse [augment] settings that this split cannot serve."""

    def lengths(self, contents: Contents, split: str, positions: Array) -> Array | None:
        """The lengths of these samples, to bucket by. None if all batches have the same width."""
        return None

    def link(self, contents: Contents, split: str) -> Link | None:
        """The shared table that holds most of a sample's bytes, if any. Block order follows its parts."""
        return None

    def compiled_jobs(self, request: Request, columns: Columns, batch_size: int) -> BatchJobs | None:
        """A job for each batch that `collate` would make of these rows, if the compiled loops make them faster.

        The request has the positions of many batches and no `rows`. The columns are as `Table.take` gives them.
        """
        return None

    def mixing(self, contents: Contents) -> Mixing:
        """How a cache like this one is mixed with others."""
        return Mixing()

    def guess(self, look: Look) -> Guess | None:
        """A recipe's keys for data that has none yet, if it looks like this kind's."""
        return None

    def measure(self, contents: KindContents, split: str, positions: Array) -> Measures:
        """What the report counts in these rows of the split's table."""
        return measure_any(contents, split, positions)

    def show(self, contents: KindContents, batch: Batch) -> Shown:
        """A batch of one sample, decoded for people."""
        return show_any(batch)


FindKind = Callable[[str], Kind]


class KindContents(ServedContents):
    """Contents with their kind, recipe and tokenizer.

    The kind is looked up at its first use, so that a cache of a kind that is not installed still opens.
    """

    def __init__(
        self,
        folder: Path,
        manifest: Manifest,
        find_kind: FindKind,
        path_of: Callable[[Stored], Path] | None = None,
        sound: Collection[str] = (),
        remote_files: RemoteFiles | None = None,
    ) -> None:
        super().__init__(folder, manifest, path_of, sound, remote_files)
        self._source: RemoteCache | None = None
        self._find_kind = find_kind

    @classmethod
    def open(cls, folder: Path, digest: str | None, find_kind: FindKind, verify: bool = False) -> KindContents:
        manifest = find_manifest(folder, digest)
        return cls(folder, manifest, find_kind, sound=check(folder, manifest, everything=verify))

    @classmethod
    def open_remote(
        cls, source: RemoteCache, digest: str | None, find_kind: FindKind, verify: bool = False, reopens: bool = False
    ) -> KindContents:
        manifest, files = open_remote(source, digest, verify, reopens)
        contents = cls(source.folder, manifest, find_kind, remote_files=files)
        contents._source = source
        return contents

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process opens this version anew, and is not sent its data."""
        if self._source:
            return KindContents.open_remote, (self._source, self.manifest.digest, self._find_kind, False, True)
        return KindContents.open, (self.folder, self.manifest.digest, self._find_kind)

    @cached_property
    def kind(self) -> Kind:
        try:
            with needing_packages(f"a cache of kind `{self.manifest.kind}`"):
                return self._find_kind(self.manifest.kind)
        except InputError:
            raise CacheError(
                f"{self.place} is of kind {quoted(self.manifest.kind)}, which is not installed. "
                "Upgrade batchmill, or install the package that adds that kind."
            ) from None

    @cached_property
    def recipe(self) -> Recipe:
        try:
            return self.kind.recipe.model_validate(self.manifest.recipe)
        except ValidationError as error:
            if unknown := unknown_settings(error):  # the checksum was right, so they were written like this
                raise NewerFormat(
                    f"{self.place} was built by a newer batchmill. Its recipe has what this one does not know:"
                    f"{bullets(unknown)}\nUpgrade batchmill, and the package of its kind if it has one."
                ) from None
            faults = bullets(explain(error, self.kind.recipe))
            raise CacheError(f"{self.place} has a damaged recipe in its manifest:{faults}\nBuild it again.") from None

    @cached_property
    def tokenizer(self) -> Any:
        """The library's own copy. Users get another from `load_tokenizer`, since they may change theirs."""
        return self.load_tokenizer()

    @needing_packages("the cache's tokenizer")
    def load_tokenizer(self) -> Any:
        files = self.manifest.files
        if piece_tokenizer.MODEL_FILE in files:
            return piece_tokenizer.PieceTokenizer(self.read(piece_tokenizer.MODEL_FILE))
        if hub_tokenizer.CONFIG_FILE not in files:
            return None
        config = self.folder / files[hub_tokenizer.CONFIG_FILE].path
        if not self.remote_files and config.exists():
            return hub_tokenizer.load_saved_folder(config.parent)
        # This version is remote. Or it was cleaned away while it was open, but its files are still mapped.
        return hub_tokenizer.load_saved({name: self.read(name) for name in hub_tokenizer.saved_files(files)})

    def tokenizer_backend(self) -> Any:
        """The Hugging Face tokenizer as shards use it."""
        read = partial(self.read, hub_tokenizer.BACKEND_FILE)
        digest = self.manifest.files[hub_tokenizer.BACKEND_FILE].digest
        return hub_tokenizer.backend(read, digest, self.tokenizer.split_special_tokens)

    def trace(self, split: str, position: int, length: int | None = None) -> list[Origin]:
        """The files and lines that a sample came from."""
        windows = chosen_windows(self, split, length, separate_documents=False)
        rows = sample_positions([position], split, windows.count if windows else self.split(split).samples)
        if windows:
            rows = windows.rows(self.table(split), rows).values
        return [origin for row in rows.tolist() for origin in self.trace_row(split, row)]

    def trace_row(self, split: str, row: int) -> list[Origin]:
        """The same for a row of the split's table, which is a document where the samples are windows."""
        return trace(self.data_of, self.split(split).origins, row)
