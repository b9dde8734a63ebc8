"""A user's own table of `image` and `text`."""

from collections.abc import Sequence

from batchmill.errors import BadRow, counted, quoted
from batchmill.kinds.image_text.samples import Samples, filled
from batchmill.pipeline.stage import Facts, shard
from batchmill.pipeline.store import Blob, Output
from batchmill.tabular.cells import Cell, plain_path
from batchmill.tabular.index import read_chunk
from batchmill.tabular.printed_lists import printed_list


@shard("batchmill.kinds.image_text.captions.index_captions")
def index_captions(out: Output, *, split: str, chunks: Sequence[Blob], wanted: Sequence[str], has_text: bool) -> Facts:
    samples, numbers, word_lists = Samples(), dict[str, int](), list[list[str]]()
    for source, chunk in enumerate(chunks):
        places, rows = read_chunk(chunk, wanted)
        for line, fault, row in zip(places["line"].tolist(), places["fault"], rows, strict=True):
            name = ""
            try:
                if fault:
                    raise BadRow(fault)
                name = plain_path(filled(row["image"], "image"))
                texts = _captions(row["text"]) if has_text else []
                if len(texts) > 1 and all(text.isascii() and len(text.split()) == 1 for text in texts):
                    word_lists.append(texts)
                captions = [{"text": text} for text in texts] if has_text else [{}]
                for caption in captions:
                    samples.add(
                        source, line, name, image=name, image_id=numbers.setdefault(name, len(numbers)), **caption
                    )
            except BadRow as error:
                samples.reject(source, line, name, error)
    samples.write(out, split)
    if not word_lists:
        return {}
    note = (
        f"split `{split}`: `text` is a list of single words in {counted(len(word_lists), 'row')}, such as "
        f"{quoted(word_lists[0])}. Each is a caption of its own; join the words of one caption with spaces"
    )
    return {"notes": [note]}


def _captions(cell: Cell) -> list[str]:
    """A list is several captions of one photo, also where it was printed. `[2019]` or `[...]` is a caption."""
    if isinstance(cell, str) and ("'" in cell or '"' in cell or cell.strip() == "[]"):
        items = printed_list(cell)
        cell = cell if items is None else items
    if cell == []:
        raise BadRow("`text` is an empty list")
    return [filled(text, "text") for text in (cell if isinstance(cell, list) else [cell])]
