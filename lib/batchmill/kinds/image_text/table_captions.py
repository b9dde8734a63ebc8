"""A user's own table of images and captions, as samples."""

from collections.abc import Sequence

from batchmill.errors import BadRow, counted, quoted
from batchmill.kinds.image_text.attached import CONTENT, content_of
from batchmill.kinds.image_text.indexing import SampleFacts, Samples, filled_text
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Blob, Output
from batchmill.tabular.carry import carried_texts
from batchmill.tabular.cells import Cell, plain_path
from batchmill.tabular.index import read_chunk
from batchmill.tabular.printed_lists import printed_list


@shard("batchmill.kinds.image_text.captions.index_captions")
def index_captions(
    out: Output,
    *,
    split: str,
    chunks: Sequence[Blob],
    wanted: Sequence[str],
    image_column: str,
    text_column: str,
    has_text: bool,
    carried: Sequence[str],
) -> SampleFacts:
    samples = Samples()
    image_ids: dict[tuple[str, str], int] = {}  # by name and content
    word_lists: list[list[str]] = []
    for source, chunk in enumerate(chunks):
        places, rows = read_chunk(chunk, wanted)
        for line, fault, row in zip(places["line"].tolist(), places["fault"], rows, strict=True):
            image = ""
            try:
                if fault:
                    raise BadRow(fault)
                image = plain_path(filled_text(row[image_column], image_column))
                captions = _captions(row[text_column], text_column) if has_text else []
            except BadRow as error:
                samples.reject(source=source, number=line, called=image, cause=str(error))
                continue
            content = content_of(row[image_column])
            image_id = image_ids.setdefault((image, content), len(image_ids))
            values = {"image": image, CONTENT: content, "image_id": image_id, **carried_texts(row, carried)}
            if not has_text:
                samples.add(source=source, number=line, called=image, **values)
            for caption in captions:
                samples.add(source=source, number=line, called=image, text=caption, **values)
            if len(captions) > 1 and all(map(_is_one_word, captions)):
                word_lists.append(captions)
    samples.write(out, split)
    if not word_lists:
        return SampleFacts()
    note = (
        f"split `{split}`: `{text_column}` is a list of single words in {counted(len(word_lists), 'row')}, such as "
        f"{quoted(word_lists[0])}. Each is a caption of its own; join the words of one caption with spaces"
    )
    return SampleFacts([note])


def _captions(cell: Cell, column: str) -> list[str]:
    """A list is several captions of one photo, also where it was printed as text. `[2019]` or `[...]` is a caption."""
    if isinstance(cell, str) and ("'" in cell or '"' in cell or cell.strip() == "[]"):
        items = printed_list(cell)
        if items is not None:
            cell = items
    if not isinstance(cell, list):
        return [filled_text(cell, column)]
    if not cell:
        raise BadRow(f"`{column}` is an empty list")
    return [filled_text(caption, column) for caption in cell]


def _is_one_word(caption: str) -> bool:
    """Only ASCII counts, since some scripts write a whole sentence without a space."""
    return caption.isascii() and len(caption.split()) == 1
