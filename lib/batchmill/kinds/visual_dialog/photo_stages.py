"""The stages of a split that has `images` in place of `features`."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from batchmill.cache.manifest import Source
from batchmill.kinds.visual_dialog import batching, photos, vision_model
from batchmill.kinds.visual_dialog.images import ImageFacts
from batchmill.kinds.visual_dialog.recipe import VisualDialogRecipe
from batchmill.pipeline import handles
from batchmill.pipeline.handles import Check, Handle
from batchmill.pipeline.listings import with_listing
from batchmill.pipeline.stage import Results, Shard, Stage
from batchmill.sources.inputs import Inputs


class PhotoStages:
    """`check` runs once the missing photos are known, and so before the model does. It looks at `dialogs`."""

    def __init__(
        self,
        split: str,
        folder: Path,
        recipe: VisualDialogRecipe,
        inputs: Inputs,
        images: Handle[ImageFacts],
        dialogs: Stage,
        check: Check,
    ) -> None:
        self._split = split
        self._folder = folder
        self._recipe = recipe
        self._inputs = inputs
        self._images = images
        self._found: photos.Found | None = None
        self.index = handles.listed(
            f"index photos {split}", "index", self._index_shards, facts=ImageFacts, needs=[dialogs, images], check=check
        )
        self.features = handles.listed(
            f"features {split}",
            "features",
            self._feature_shards,
            facts=photos.PhotoFacts,
            needs=[images, self.index],
            libraries=vision_model.LIBRARIES,
            on_gpu=True,
        )

    def link_shard(self, results: Results) -> Shard:
        """Still without `tokens` and `dense_rows`."""
        return partial(
            batching.link_photos,
            images=self.index.blob(results, "images"),
            listing=self.index.blob(results, photos.LISTING),
            faults=[fault for facts in self.features.all_facts(results) for fault in facts.faults],
        )

    def feature_shape(self, results: Results) -> tuple[int, ...]:
        part = next(part for part in self.features.blobs(results, "features") if part.rows)
        return tuple(part.view()["features"].shape[1:])

    def source(self, results: Results) -> Source:
        return with_listing(Source(file=str(self._folder), unit="file"), self.index.blob(results, photos.LISTING))

    def _photos(self, results: Results) -> photos.Found:
        if self._found is None:
            image_ids = self._images.blob(results, "images").view()["image_id"].tolist()
            self._found = photos.find_photos(self._folder, image_ids, self._split, self._inputs)
        return self._found

    def _index_shards(self, results: Results) -> Iterator[Shard]:
        found = self._photos(results)
        yield partial(
            photos.join_photos,
            images=self._images.blob(results, "images"),
            ids=[photo.image_id for photo in found.photos],
            names=[photo.name for photo in found.photos],
            faults=list(found.faults.items()),
        )

    def _feature_shards(self, results: Results) -> Iterator[Shard]:
        assert self._recipe.feature_model
        model = vision_model.model_files(self._recipe.feature_model, self._inputs)
        for files in self._photos(results).shards():
            yield partial(photos.photo_features, photos=files, model=model, normalise=self._recipe.img_norm)
