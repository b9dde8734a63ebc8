"""A user's own table of `image` and `text`."""

from collections.abc import Sequence

from batchmill.errors import BadRow
from batchmill.kinds.image_text.samples import Samples, filled
from batchmill.pipeline.stage import Facts
from batchmill.pipeline.store import Blob, Output
from batchmill.tabular.cells import plain_path
from batchmill.tabular.index import read_chunk


def index_captions(out: Output, *, split: str, chunks: Sequence[Blob], wanted: Sequence[str], has_text: bool) -> Facts:
    samples, numbers = Samples(), dict[str, int]()
    for source, chunk in enumerate(chunks):
        places, rows = read_chunk(chunk, wanted)
        for line, fault, row in zip(places["line"].tolist(), places["fault"], rows, strict=True):
            name = ""
            try:
                if fault:
                    raise BadRow(fault)
                name = plain_path(filled(row["image"], "image"))
                # A list is several captions of one photo.
                texts = row["text"] if isinstance(row["text"], list) and row["text"] else [row["text"]]
                captions = [{"text": filled(text, "text")} for text in texts] if has_text else [{}]
                for caption in captions:
                    samples.add(
                        source, line, name, image=name, image_id=numbers.setdefault(name, len(numbers)), **caption
                    )
            except BadRow as error:
                samples.reject(source, line, name, error)
    samples.write(out, split)
    return {}
