"""What the tests of inputs from a bucket and from the web share."""

from batchmill.registry import find_kind
from tests.text.data import jsonl

ROWS = [{"text": f"film number {number} was fine", "label": "ab"[number % 2]} for number in range(40)]
CSV = ("text,label\n" + "".join(f"{row['text']},{row['label']}\n" for row in ROWS)).encode()
JSONL = jsonl(*ROWS).encode()


def text_recipe(files, **keys):
    return {"kind": "text", "name": "rows", "tokenizer": "words", "splits": {"train": {"files": files}}} | keys


def reads(server):
    return [seen for seen in server.seen if seen.method == "GET" and "list-type" not in seen.path]


def example_at(url, kind, folder):
    """The kind's example recipe, with a URL for each of its files and folders."""
    example = find_kind(kind).example
    text = (example / "recipe.toml").read_text()
    for entry in example.iterdir():
        text = text.replace(f'= "{entry.name}"', f'= "{url}/{entry.name}"')
    (folder / f"{kind}.toml").write_text(text)
    return folder / f"{kind}.toml"
