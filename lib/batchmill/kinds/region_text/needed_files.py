"""Which label, answer and feature files a corpus points at."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Literal, NamedTuple

from batchmill.errors import InputError, bullets
from batchmill.kinds.region_text.corpus import Group
from batchmill.kinds.region_text.corpus_yaml import FEATURE_FILE, FEATURE_KEY, LABEL_KEY, Corpus

Role = Literal["labels", "answers", "features"]
ROLES: tuple[Role, ...] = ("labels", "answers", "features")  # also the order of the files
LABEL, ANSWER, PICTURE = range(len(ROLES))  # the columns of a corpus row's items
NONE = -1  # in place of the number of a file, an item or a row

FILE_NAMES = {"labels": "predictions_gt.tsv", "answers": "QA_fileB.tsv", "features": FEATURE_FILE}
CHUNK_DIGITS = 20  # chunks are padded to this many, so that they sort as numbers


@dataclass(frozen=True)
class KeyedFile:
    """A TSV whose rows start with an id."""

    role: Role
    path: Path
    written: str  # its path, starting with the folder as the YAML has it

    @property
    def id_map(self) -> Path:
        """The optional JSON file that maps ids to row numbers."""
        return self.path.with_name("QA_qaid2idx.json" if self.role == "answers" else "imageid2idx.json")


@dataclass(frozen=True)
class LocatedGroup:
    """A group of corpus rows, with the corpus and the place of its span there."""

    group: Group
    corpus: Corpus
    lines_before: int

    def file(self, role: Role) -> KeyedFile | None:
        if role == "answers" and not self.group.question_line:
            return None
        dataset = self.corpus.datasets[self.group.dataset]
        if role == "features":
            folder = dataset.features
            name = PurePath(self.group.chunk, FILE_NAMES[role])
        else:
            folder = dataset.labels
            name = PurePath(FILE_NAMES[role])
        return KeyedFile(role, folder.path / name, str(folder.written / name))


@dataclass(frozen=True)
class NeededFiles:
    files: Sequence[KeyedFile]
    numbers: Sequence[Sequence[Sequence[int]]]  # by span, group and role: an index into `files`, or NONE


class _Need(NamedTuple):
    file: KeyedFile
    first_user: LocatedGroup


def needed_files(groups_by_span: Sequence[Sequence[LocatedGroup]]) -> NeededFiles:
    """Raises if any of them does not exist."""
    needs: dict[tuple[Role, Path], _Need] = {}
    files_by_span = []
    for groups in groups_by_span:
        files_by_group = []
        for group in groups:
            files = [group.file(role) for role in ROLES]
            files_by_group.append(files)
            for file in filter(None, files):
                needs.setdefault((file.role, file.path), _Need(file, group))
        files_by_span.append(files_by_group)

    if missing := [_describe_need(need) for need in needs.values() if not need.file.path.is_file()]:
        raise InputError(f"the corpus needs files that do not exist:{bullets(missing)}")

    ordered = [need.file for need in sorted(needs.values(), key=_file_order)]
    number_of = {(file.role, file.path): number for number, file in enumerate(ordered)}

    def numbers(files: Sequence[KeyedFile | None]) -> list[int]:
        return [number_of[file.role, file.path] if file else NONE for file in files]

    return NeededFiles(ordered, [list(map(numbers, files_by_group)) for files_by_group in files_by_span])


def _file_order(need: _Need) -> tuple[int, str, str]:
    """By names and not by first use, so that moving a corpus row changes no shared table."""
    group = need.first_user.group
    chunk = group.chunk.zfill(CHUNK_DIGITS) if need.file.role == "features" else ""
    return ROLES.index(need.file.role), group.dataset, chunk


def _describe_need(need: _Need) -> str:
    file, user = need
    group = user.group
    line = group.question_line if file.role == "answers" else group.line
    assert line is not None
    key = FEATURE_KEY if file.role == "features" else LABEL_KEY
    message = (
        f"{file.path}, from `{key}.{group.dataset}` in {user.corpus.yaml.name}; "
        f"{user.corpus.tsv}, line {user.lines_before + line} needs it"
    )
    if file.role == "features":
        message += ". The path starts at `data_dir`"
        if group.chunk:
            message += ", and `chunks` can leave the chunk out"
        if group.chunk and group.has_spare_parts:
            message += "; picture ids cannot contain `_`"
    return message
