"""The index stages of a user's own tables, and the photos that those hold themselves."""

from collections.abc import Iterator
from functools import partial
from itertools import repeat

from batchmill.cache.manifest import Source
from batchmill.kinds.image_text.attached import AttachedPhoto, attached_photos, read_headers
from batchmill.kinds.image_text.recipe import ImageTextRecipe, Split
from batchmill.pipeline import handles
from batchmill.pipeline.facts import NoFacts
from batchmill.pipeline.stage import Results, Shard
from batchmill.sources.inputs import Inputs
from batchmill.tabular.format_keys import chosen_reader
from batchmill.tabular.reader import Needs
from batchmill.tabular.steps import Chunk
from batchmill.tabular.table_index import TableIndex
from batchmill.tabular.tables import Tables

IMAGE, FILE_NAME = "image", "file_name"  # the second is that of a Hugging Face metadata file
_WITH_BYTES = ("parquet", "arrow", "tar", "data")  # the formats whose cells can hold a file


class PhotoTables(Tables):
    """Those of the splits that have tables, or are held out of one that has."""

    def __init__(self, recipe: ImageTextRecipe, inputs: Inputs) -> None:
        self.image_column = recipe.image_column or IMAGE
        splits = {
            name: split for name, split in recipe.splits.items() if recipe.splits[split.source or name].annotations
        }
        needs = _needs(recipe, self.image_column, list(splits))
        super().__init__({name: split.table() for name, split in splits.items()}, recipe, needs, inputs)
        self._headers = handles.listed(
            "index photos", "index", self._header_shards, facts=NoFacts, needs=self.stages, libraries=["pillow"]
        )
        if any(map(_may_hold_photos, splits.values(), repeat(recipe))):
            self.stages.append(self._headers)

    def sources(self, results: Results, split: str) -> list[Source]:
        return [chunk.source for chunk in self.indexes[split].chunks(results, split)]

    def attached(self, results: Results) -> Iterator[AttachedPhoto]:
        chunks = [chunk for index in self.owners.values() for chunk in _chunks_with_photos(index, results)]
        return attached_photos(chunks, self._headers, results) if chunks else iter(())

    def _header_shards(self, results: Results) -> Iterator[Shard]:
        for index in self.owners.values():
            for chunk in _chunks_with_photos(index, results):
                assert chunk.attachments
                yield partial(
                    read_headers,
                    chunk=chunk.blob,
                    attachments=chunk.attachments,
                    wanted=index.wanted,
                    column=self.image_column,
                )


def _needs(recipe: ImageTextRecipe, image: str, splits: list[str]) -> Needs:
    paired = recipe.paired_column
    return Needs(
        columns=[image, paired] if recipe.task == "retrieval" else [image],
        optional=[] if recipe.task == "retrieval" else [paired],
        identity=[image],
        paths=[image],
        other_names={} if recipe.image_column else {IMAGE: FILE_NAME},
        compared=[image] if recipe.task == "classification" else [image, paired],
        folders={split: recipe.images_of(split) for split in splits},
    )


def _may_hold_photos(split: Split, recipe: ImageTextRecipe) -> bool:
    reading = split.over(recipe)
    formats = {chosen_reader(path, reading).name for path in split.annotations or ()}
    return bool(reading.transform or formats.intersection(_WITH_BYTES))


def _chunks_with_photos(index: TableIndex, results: Results) -> list[Chunk]:
    return [chunk for split in index.splits for chunk in index.chunks(results, split) if chunk.attachments]
