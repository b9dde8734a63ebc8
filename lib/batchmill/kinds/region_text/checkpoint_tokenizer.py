"""The tokenizer that Oscar's loop saves into each checkpoint."""

from os import PathLike
from pathlib import Path
from typing import Any

import orjson

from batchmill.kind import KindContents
from batchmill.tokenizing.hub_tokenizer import SAVED_PREFIX, saved_files


class CheckpointTokenizer:
    """The cache's tokenizer, which also saves the vocab.txt that Oscar's other scripts load.

    Saving needs no Transformers, since Oscar keeps a package of its own under that name. All else loads it.
    """

    def __init__(self, contents: KindContents) -> None:
        self._contents = contents
        self._loaded: Any = None

    def save_pretrained(self, save_directory: str | PathLike[str], **options: Any) -> tuple[str, ...]:
        folder = Path(save_directory)
        if self._loaded is None and not options:
            paths = self._copy_files(folder)
        else:  # the caller may have changed it
            paths = self._tokenizer().save_pretrained(folder, **options)
        return (*map(str, paths), *map(str, _write_vocabulary(folder)))

    def __call__(self, *texts: Any, **options: Any) -> Any:
        return self._tokenizer()(*texts, **options)

    def __len__(self) -> int:
        return len(self._tokenizer())

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # unpickling asks before there are contents
            raise AttributeError(name)
        return getattr(self._tokenizer(), name)

    def _tokenizer(self) -> Any:
        if self._loaded is None:
            self._loaded = self._contents.load_tokenizer()
        return self._loaded

    def _copy_files(self, folder: Path) -> list[Path]:
        names = saved_files(self._contents.manifest.files)
        paths = {name: folder / name.removeprefix(SAVED_PREFIX) for name in names}
        for name, path in paths.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(self._contents.read(name))
        return list(paths.values())


def _write_vocabulary(folder: Path) -> list[Path]:
    """From the folder's tokenizer.json. Only WordPiece has this older form."""
    saved = orjson.loads((folder / "tokenizer.json").read_bytes())
    if saved["model"]["type"] != "WordPiece":
        return []
    ids = saved["model"]["vocab"]
    tokens = {number: token for token, number in ids.items()}
    # A token's id is its line, so an id that a repeated token left free needs a line too.
    lines = [tokens.get(number, f"[free{number}]") for number in range(max(tokens) + 1)]
    added = {token["content"]: token["id"] for token in saved["added_tokens"] if token["content"] not in ids}
    vocab_file, added_file = folder / "vocab.txt", folder / "added_tokens.json"
    vocab_file.write_text("".join(f"{line}\n" for line in lines), "utf-8")
    added_file.write_bytes(orjson.dumps(added))
    return [vocab_file, added_file]
