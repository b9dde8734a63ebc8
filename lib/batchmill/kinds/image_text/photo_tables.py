"""The index stages of a user's own tables, whose images are in the column that the recipe names, or in a usual one."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice

from batchmill.cache.manifest import Source
from batchmill.errors import InputError
from batchmill.kinds.image_text.attached import AttachedPhoto, attached_photos, read_headers
from batchmill.kinds.image_text.recipe import ImageTextRecipe
from batchmill.pipeline import handles
from batchmill.pipeline.facts import NoFacts
from batchmill.pipeline.stage import Results, Shard, Stage
from batchmill.sources.inputs import Inputs
from batchmill.tabular.cells import name_key
from batchmill.tabular.index import IndexFacts
from batchmill.tabular.reader import Needs
from batchmill.tabular.stages import Chunk, TableIndex

IMAGE, FILE_NAME = "image", "file_name"  # the second is that of a Hugging Face metadata file


def photo_tables(recipe: ImageTextRecipe, inputs: Inputs) -> dict[str, "PhotoTable"]:
    """By the name of each split that has tables of its own."""
    return {name: PhotoTable(recipe, name, inputs) for name, split in recipe.splits.items() if split.annotations}


class PhotoTable:
    """The tables of one split, which also serve the splits that are held out of it.

    A `TableIndex` must know its columns beforehand, so there is one for each column that the images may be in. A first
    stage runs one shard to see which is there. With `image`, that is the index's own first shard, which it reuses.
    """

    def __init__(self, recipe: ImageTextRecipe, name: str, inputs: Inputs) -> None:
        self._recipe = recipe
        self._name = name
        self._inputs = inputs
        columns = [recipe.image_column] if recipe.image_column else [IMAGE, FILE_NAME]
        self._indexes = {column: self._index_with(self._needs(column)) for column in columns}
        usual = self._indexes[columns[0]].stage
        self._first = handles.listed(
            f"index columns {name}",
            "index",
            self._first_shard,
            facts=IndexFacts,
            version=usual.version,
            libraries=usual.libraries,
        )
        before = [] if recipe.image_column else [self._first]
        needs = [stage.name for stage in before]
        self.stage = replace(usual, shards=self._shards, check=self._check, needs=needs)
        self._indexing: list[Stage] = [*before, self.stage]
        self._headers = handles.listed(
            f"index photos {name}",
            "index",
            self._header_shards,
            facts=NoFacts,
            needs=self._indexing,
            libraries=["pillow"],
        )
        self.stages = [*self._indexing, self._headers]

    def image_column(self, results: Results) -> str:
        if self._recipe.image_column:
            return self._recipe.image_column
        for facts in self._first.all_facts(results):
            has_file_name = FILE_NAME in map(name_key, facts.names)
            return FILE_NAME if has_file_name and IMAGE not in facts.present else IMAGE
        return FILE_NAME if self._has_file_name else IMAGE

    def index(self, results: Results) -> TableIndex:
        return self._indexes[self.image_column(results)]

    def sources(self, results: Results, split: str) -> list[Source]:
        return [chunk.source for chunk in self.index(results).chunks(results, split)]

    def attached(self, results: Results) -> Iterator[AttachedPhoto]:
        """The photos that the tables hold themselves."""
        return attached_photos(self._chunks_with_photos(results), self._headers, results)

    def _chunks_with_photos(self, results: Results) -> list[Chunk]:
        index = self.index(results)
        return [chunk for split in index.splits for chunk in index.chunks(results, split) if chunk.attachments]

    def _header_shards(self, results: Results) -> Iterator[Shard]:
        wanted, column = self.index(results).wanted, self.image_column(results)
        for chunk in self._chunks_with_photos(results):
            assert chunk.attachments
            yield partial(read_headers, chunk=chunk.blob, attachments=chunk.attachments, wanted=wanted, column=column)

    def _needs(self, image: str) -> Needs:
        paired = self._recipe.paired_column
        if self._recipe.task == "retrieval":
            return Needs([image, paired], optional=[], identity=[image], paths=[image])
        return Needs([image], optional=[paired], identity=[image], paths=[image])

    def _index_with(self, needs: Needs) -> TableIndex:
        splits = {name: split.table() for name, split in self._recipe.splits.items()}
        return TableIndex(self._name, splits, self._recipe, needs, self._inputs)

    def _first_shard(self, results: Results) -> list[Shard]:
        return _first_shard_of(self._indexes[IMAGE], results)

    @cached_property
    def _has_file_name(self) -> bool:
        """For tables whose header was refused with `image`."""
        needs = Needs([FILE_NAME], optional=[], identity=[FILE_NAME], paths=[FILE_NAME])
        return bool(_first_shard_of(self._index_with(needs), {}))

    def _shards(self, results: Results) -> Iterable[Shard]:
        return self.index(results).stage.shards(results)

    def _check(self, results: Results) -> None:
        if check := self.index(results).stage.check:
            check(results)


def _first_shard_of(index: TableIndex, results: Results) -> list[Shard]:
    """None if the files are refused. The index that is chosen in the end then reports why."""
    try:
        return list(islice(index.stage.shards(results), 1))
    except InputError:
        return []
