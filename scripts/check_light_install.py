"""Read the bundled examples' caches, from the folder given, in an environment that has only the light install."""

import sys
import tempfile
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

import batchmill
from batchmill.kinds import BUNDLED, graph_qa, image_text, region_text, text, visual_dialog

ABSENT = ("prefect", "dask", "distributed", "transformers", "tokenizers", "pandas", "h5py", "nltk", "matplotlib")


def refusal(action: Callable[[], object]) -> str:
    try:
        action()
    except batchmill.BatchmillError as error:
        return str(error)
    raise AssertionError("it was not refused")


def main(folder: Path) -> None:
    assert not list(filter(find_spec, ABSENT))
    caches = {kind: batchmill.open(folder / kind, verify=True) for kind in BUNDLED}
    for kind, cache in caches.items():
        can_bucket = kind != "corpus"  # its windows all have one length
        for augment in (False, True):
            assert list(cache.loader("train", 2, shuffle=True, bucket=can_bucket, augment=augment))
        dataset = cache.dataset("train")
        assert dataset.collate([dataset[0]])
        assert cache.trace("train", 0)
        assert "pip install pandas" in refusal(lambda cache=cache: cache.rejects)

    assert list(text.upstream.Batches(caches["text"], "train", 2))
    assert visual_dialog.upstream.Dataset(caches["visual_dialog"]).data
    assert list(graph_qa.upstream.Batches(caches["graph_qa"], "train", 2, augment=True))
    assert list(image_text.upstream.Batches(caches["image_text"], "val", 2))
    oscar = region_text.upstream.Batches(caches["region_text"], "train", 2, max_iters=3, start_iter=1)
    assert len(list(oscar)) == 2
    with tempfile.TemporaryDirectory() as checkpoint:
        oscar.dataset.tokenizer.save_pretrained(checkpoint)
        assert "[MASK]" in Path(checkpoint, "vocab.txt").read_text().split()

    assert caches["image_text"].tokenizer.encode("a red square")
    assert "pip install transformers" in refusal(lambda: caches["graph_qa"].tokenizer)
    with tempfile.TemporaryDirectory() as out:
        for kind in ("region_text", "visual_dialog"):
            example = Path(batchmill.__file__).with_name("examples") / kind
            assert "pip install" in refusal(lambda example=example: batchmill.build(example, out, device="cpu"))
    print(f"The light install reads {len(caches)} caches.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
