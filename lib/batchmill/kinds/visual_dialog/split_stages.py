"""What follows either way in, for one split: images, features, dense annotations and the batch step."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial

from batchmill.cache.manifest import Source
from batchmill.kinds.visual_dialog import images, pieces
from batchmill.kinds.visual_dialog.dense import join_dense
from batchmill.kinds.visual_dialog.features import FeatureFile, describe_features, feature_shard
from batchmill.kinds.visual_dialog.framing import frame_dialogs, frame_pool
from batchmill.kinds.visual_dialog.links import link_shard
from batchmill.kinds.visual_dialog.oddities import oddity_notes
from batchmill.kinds.visual_dialog.recipe import VisualDialogRecipe
from batchmill.kinds.visual_dialog.tables import Side, batch_keys, side_table
from batchmill.kinds.visual_dialog.vocab import VOCAB
from batchmill.pipeline.rejects import check_bad_rows
from batchmill.pipeline.stage import LocatedBlob, Results, Shard, SplitSpec, Stage
from batchmill.pipeline.store import Blob, blobs_named
from batchmill.sources.inputs import Inputs


class SplitStages:
    def __init__(self, name: str, recipe: VisualDialogRecipe, way: pieces.DialogStages, inputs: Inputs) -> None:
        self.name, self._recipe, self._split, self._way, self._inputs = name, recipe, recipe.splits[name], way, inputs
        self._images, self._dense, self._features = f"index images {name}", f"index dense {name}", f"features {name}"
        self._links, self._pool, self._rows = (f"batch {what} {name}" for what in ("links", "pool", "dialogs"))

    def stages(self) -> list[Stage]:
        way, found = self._way, [self._way.index, self._images]
        stages = [Stage(self._images, "index", self._image_shards, [way.index, *way.header], check=self._check(found))]
        if self._split.dense:
            stages.append(Stage(self._dense, "index", self._dense_shards, found))
        if self._split.features:
            stages.append(Stage(self._features, "features", self._feature_shards, found, expected_bytes=self._expected))
        needs = list(dict.fromkeys([way.index, way.tokens, *(stage.name for stage in stages)]))
        framing = list(dict.fromkeys([VOCAB, way.index, way.tokens, way.pool]))
        return [
            *stages,
            Stage(self._links, "batch", self._link_shards, needs, check=self._check([*found, self._links])),
            Stage(self._pool, "batch", self._pool_shards, framing),
            Stage(self._rows, "batch", self._row_shards, [*framing, self._links]),
        ]

    @cached_property
    def feature_file(self) -> FeatureFile | None:
        path = self._split.features
        return describe_features(self._inputs.file(path), self.name, self._recipe.img_norm) if path else None

    def option_count(self, results: Results) -> int:
        return int(results[self._way.index][0].facts["options"])

    def _firsts(self, results: Results) -> list[int]:
        return pieces.firsts(self._split, results[self._way.index])

    def _rejects(self, results: Results, stages: Sequence[str]) -> list[LocatedBlob]:
        """Of the index, and the later stages that follow it here."""
        later = [
            LocatedBlob(results[name][0].blobs["rejects"], [pieces.dialog_source(self._split)]) for name in stages[1:]
        ]
        return [*pieces.piece_rejects(self._split, results[stages[0]]), *later]

    def _check(self, stages: Sequence[str]) -> Callable[[Results], None]:
        return lambda results: check_bad_rows(
            self.name, results[stages[-1]][0].facts["kept"], self._rejects(results, stages), self._recipe.max_bad_rows
        )

    def _image_shards(self, results: Results) -> Iterator[Shard]:
        dialogs = images.Dialogs(self.name, blobs_named(results[self._way.index], "dialogs"), self._firsts(results))
        yield partial(self._way.find_images(results), dialogs=dialogs, features=self.feature_file)

    def _dense_shards(self, results: Results) -> Iterator[Shard]:
        assert self._split.dense
        file, found = self._inputs.file(self._split.dense), results[self._images][0].blobs["images"]
        yield partial(join_dense, file=file, split=self.name, images=found, options=self.option_count(results))

    def _feature_shards(self, results: Results) -> Iterator[Shard]:
        features = self.feature_file
        assert features
        read = partial(feature_shard, file=features.file, table=features.table, normalise=self._recipe.img_norm)
        for rows in features.blocks(results[self._images][0].blobs["used"].view()["row"].astype("int64")):
            yield partial(read, rows=rows)

    def _expected(self, shard: Shard) -> int:
        return len(shard.keywords["rows"]) * self.feature_file.row_bytes if self.feature_file else 0

    def _link_shards(self, results: Results) -> Iterator[Shard]:
        found = results[self._images][0].blobs
        yield partial(
            link_shard,
            images=found["images"],
            used=found["used"],
            features=self.feature_file,
            not_finite=[row for receipt in results.get(self._features, ()) for row in receipt.facts["not_finite"]],
            dense_rows=results[self._dense][0].blobs["rows"] if self._split.dense else None,
            tokens=blobs_named(results[self._way.tokens], "tokens"),
        )

    def _pool_blob(self, results: Results) -> Blob | None:
        return results[self._way.pool][0].blobs["pool"] if self.option_count(results) else None

    def _pool_shards(self, results: Results) -> Iterator[Shard]:
        if pool := self._pool_blob(results):
            yield partial(frame_pool, pool=pool, words=results[VOCAB][0].facts["words"])

    def _row_shards(self, results: Results) -> Iterator[Shard]:
        frame = partial(frame_dialogs, pool=self._pool_blob(results), words=results[VOCAB][0].facts["words"])
        blobs = blobs_named(results[self._way.index], "dialogs"), blobs_named(results[self._way.tokens], "tokens")
        for number, (dialogs, tokens) in enumerate(zip(*blobs, strict=True)):
            yield partial(frame, dialogs=dialogs, tokens=tokens, keep=results[self._links][0].blobs[f"keep {number}"])

    def tables(self, results: Results) -> dict[str, list[Blob]]:
        stages: dict[Side, str] = {"links": self._links, "names": self._links, "options": self._way.index}
        stages |= {"pool": self._pool, "features": self._features, "dense": self._dense}
        tables = {
            side_table(side, self.name): blobs_named(results.get(stage, ()), side) for side, stage in stages.items()
        }
        tables[self.name] = blobs_named(results[self._rows], "rows")
        return {name: [blob for blob in blobs if blob.rows] for name, blobs in tables.items() if blobs}

    def draft(self, results: Results) -> SplitSpec:
        (links,), features = results[self._links], self.feature_file
        keys = batch_keys(
            self._recipe,
            results[self._way.tokens][0].facts["texts"],
            self.option_count(results),
            features.shape[1:] if features else None,
            results[self._dense][0].facts["options"] if self._split.dense else None,
        )
        sources = [pieces.dialog_source(self._split), Source(file=str(self._split.features), unit="row")]
        origins = [LocatedBlob(links.blobs["origins"], sources[: 1 + bool(features)])]
        rejects = self._rejects(results, [self._way.index, self._images, self._links])
        return SplitSpec(links.facts["kept"], keys, origins, rejects)

    def notes(self, results: Results) -> list[str]:
        pool = next((receipt.facts for receipt in results[self._pool]), None)
        notes = [*results[self._images][0].facts["notes"]]
        notes += oddity_notes([receipt.facts for receipt in results[self._rows]], self._firsts(results), pool)
        if self._split.dense and not results[self._dense][0].facts["found"]:
            notes.append(f"{self._split.dense} has no entry for any of its images")
        return [f"split `{self.name}` of {self._split.dialogs}: {note}" for note in notes]
