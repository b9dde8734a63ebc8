"""Generated photos, and each task's annotations as dicts of files."""

import io
import json

import numpy as np
import sentencepiece
from PIL import Image

from batchmill.api.export import write_export
from batchmill.registry import find_kind
from tests.support import builders
from tests.text.data import jsonl, notes, tensors, toml, whole

__all__ = ["jsonl", "notes", "tensors", "whole"]

MODEL = find_kind("image_text").example / "tokenizer.spm"
PIECES = sentencepiece.SentencePieceProcessor(model_file=str(MODEL))
MASK, SIDE = len(PIECES) + 1, 40


def picture(seed=0, size=(64, 48)):
    """Smooth like a photo, and without the darkest and brightest levels."""
    coarse = np.random.default_rng(seed).integers(30, 220, (6, 8, 3), np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BILINEAR)


def saved(image, form="JPEG", **options):
    image.save(content := io.BytesIO(), form, **options)
    return content.getvalue()


def photo(seed=0, size=(64, 48)):
    return saved(picture(seed, size))


def turned(form="JPEG"):
    (exif := Image.Exif())[0x0112] = 6
    return saved(picture(), form, exif=exif)


def opened(content):
    return Image.open(io.BytesIO(content)).convert("RGB")


def squeezed(image):
    return np.asarray(image.resize((SIDE, SIDE), Image.Resampling.BICUBIC))


def levels(images, mean=(0.5,) * 3, std=(0.5,) * 3):
    """A batch's images back as [B, S, S, 3] uint8, which they must be to within 1e-6."""
    values = images.permute(0, 2, 3, 1).double().numpy()
    rounded = ((values * std + mean) * 255).round()
    assert np.abs((rounded / 255 - mean) / std - values).max() < 1e-6
    return rounded.astype(np.uint8)


def ids(text):
    return [piece + 1 if piece else 3 for piece in PIECES.encode(text)]


def entry(name, split="train", sentences=("a red square",), **more):
    return {"filename": name, "split": split, "sentences": [{"raw": raw, "tokens": []} for raw in sentences]} | more


def karpathy(*entries):
    names = dict.fromkeys("/".join(filter(None, [own.get("filepath"), own["filename"]])) for own in entries)
    return {"dataset.json": {"images": entries}} | {f"images/{name}": photo(seed) for seed, name in enumerate(names)}


def vqa(split, *questions):
    """From each question's id, image id, majority answer and answers."""
    asked = [{"question_id": qid, "image_id": image, "question": "is the square red"} for qid, image, *_ in questions]
    annotations = [
        {
            "question_id": qid,
            "image_id": image,
            "multiple_choice_answer": major,
            "answers": [{"answer": a} for a in own],
        }
        for qid, image, major, own in questions
    ]
    photos = {f"{split}/COCO_{image:03}.jpg": photo(image) for _, image, *_ in questions}
    return {f"{split}-q.json": {"questions": asked}, f"{split}-a.json": {"annotations": annotations}} | photos


def vqa_splits(*names):
    return {
        name: {"images": name, "questions": f"{name}-q.json"}
        | ({} if "test" in name else {"annotations": f"{name}-a.json"})
        for name in names
    }


def write(folder, files, task, splits=("train",), **keys):
    """Splits given by name read `dataset.json` and `images`, or for imagenet the folder of their name."""
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        if content is not None:
            text = content if isinstance(content, str | bytes) else json.dumps(content)
            path.write_bytes(text.encode() if isinstance(text, str) else text)
    if not isinstance(splits, dict):
        usual = {"annotations": "dataset.json", "images": "images"}
        splits = {name: {"images": name} if task in ("imagenet", "classification") else usual for name in splits}
    defaults = {"input_size": SIDE} | ({} if task in ("imagenet", "classification") else {"tokenizer": MODEL})
    keys = {"kind": "image_text", "task": task, "splits": splits} | defaults | keys
    lines = [f"{key} = {toml(value)}\n" for key, value in keys.items() if value is not None]
    (folder / "recipe.toml").write_text("".join(lines))
    return folder / "recipe.toml"


build, refusal = builders(write)


def of_photos(root, photos, split="train", **keys):
    """A retrieval cache with a sample for each of these files' contents."""
    entries = [entry(f"{number:03}.jpg", split) for number in range(len(photos))]
    files = {f"images/{number:03}.jpg": content for number, content in enumerate(photos)}
    return build(root, files | {"dataset.json": {"images": entries}}, "flickr30k", [split], **keys)


def export(cache, folder):
    """Each index file's text; every image path in them must open."""
    files = {path.name: path.read_text() for path in write_export(cache.path, folder, None, True) if path.is_file()}
    items = [json.loads(line) for text in files.values() for line in text.splitlines()]
    assert all((folder / path).is_file() for item in items for key, path in item.items() if key.endswith("_path"))
    return files
