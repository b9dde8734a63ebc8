"""The label, answer and feature files that a recipe's kept rows point into."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Literal

from batchmill.errors import InputError, bullets
from batchmill.kinds.region_text.corpus_yaml import FEATURE_FILE, FEATURE_KEY, LABEL_KEY, Corpus
from batchmill.pipeline.stage import Facts

Role = Literal["labels", "answers", "features"]
ROLES: tuple[Role, ...] = ("labels", "answers", "features")  # also the order of the files, and of a row's references
NOUNS = {"labels": "picture", "answers": "question", "features": "picture"}
_NAMES = {"labels": "predictions_gt.tsv", "answers": "QA_fileB.tsv", "features": FEATURE_FILE}


@dataclass(frozen=True)
class KeyedFile:
    role: Role
    path: Path
    written: str

    @property
    def id_map(self) -> Path:
        return self.path.with_name("QA_qaid2idx.json" if self.role == "answers" else "imageid2idx.json")


@dataclass(frozen=True)
class Group:
    """The rows of a corpus shard that share a dataset and a chunk."""

    corpus: Corpus
    lines_before: int
    facts: Facts

    def files(self) -> Iterator[KeyedFile | None]:
        dataset = self.corpus.datasets[self.facts["dataset"]]
        for role in ROLES:
            folder, chunk = (dataset.features, self.facts["chunk"]) if role == "features" else (dataset.labels, "")
            file = KeyedFile(
                role, folder.path / chunk / _NAMES[role], str(PurePath(folder.written, chunk, _NAMES[role]))
            )
            yield file if role != "answers" or self.facts["question_line"] else None

    def lack(self, file: KeyedFile) -> str:
        line = self.lines_before + self.facts["question_line" if file.role == "answers" else "line"]
        key = f"`{FEATURE_KEY if file.role == 'features' else LABEL_KEY}.{self.facts['dataset']}`"
        said = f"{file.path}, from {key} in {self.corpus.yaml.name}; {self.corpus.file}, line {line} needs it"
        if file.role == "features":
            said += ". The path starts at `data_dir`"
            if self.facts["chunk"]:
                said += ", and `chunks` can leave the chunk out"
            if self.facts["chunk"] and self.facts["has_spare_parts"]:
                said += "; picture ids cannot contain `_`"
        return said


@dataclass(frozen=True)
class NeededFiles:
    files: Sequence[KeyedFile]
    numbers: Sequence[Sequence[Sequence[int]]]  # by corpus shard, group and role: a place in `files`, or -1


def needed_files(shards: Sequence[Sequence[Group]]) -> NeededFiles:
    """Their order follows names, not the corpus, so that a moved row changes no table."""
    listed = [[(group, list(group.files())) for group in groups] for groups in shards]
    users: dict[tuple[Role, Path], tuple[KeyedFile, Group]] = {}
    for group, files in (entry for groups in listed for entry in groups):
        for file in filter(None, files):
            users.setdefault((file.role, file.path), (file, group))
    if missing := [group.lack(file) for file, group in users.values() if not file.path.is_file()]:
        raise InputError(f"the corpus needs files that do not exist:{bullets(missing)}")

    def order(key: tuple[Role, Path]) -> tuple[object, ...]:
        facts = users[key][1].facts
        return ROLES.index(key[0]), facts["dataset"], facts["chunk"].zfill(20) * (key[0] == "features")

    places = {key: place for place, key in enumerate(sorted(users, key=order))}
    numbers = [[[places[f.role, f.path] if f else -1 for f in files] for _, files in groups] for groups in listed]
    return NeededFiles([users[key][0] for key in places], numbers)
