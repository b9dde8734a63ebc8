from itertools import groupby

from batchmill.kind import EXAMPLES
from tests.support import builders
from tests.text.data import jsonl, toml

TOKENIZER = EXAMPLES / "chat" / "tokenizer"


def said(role, content, **fields):
    return {"role": role, "content": content, **fields}


ASK, ANSWER = said("user", "Where is the owl?"), said("assistant", "In a barn.")
ASK_MORE, ANSWER_MORE = said("user", "And the bee?"), said("assistant", "In a hive.")
TWO_TURNS = [ASK, ANSWER, ASK_MORE, ANSWER_MORE]
BARN, HIVE = "In a barn.<|end|>", "In a hive.<|end|>"  # the targets of the two answers


def write(folder, rows, template=None, file="train.jsonl", **keys):
    """A row is a dict, or its list of messages. Without rows, the caller has written the file."""
    folder.mkdir(parents=True, exist_ok=True)
    if rows is not None:
        records = [row if isinstance(row, dict) else {"messages": row} for row in rows]
        (folder / file).write_text(jsonl(*records))
    if template:
        (folder / "own.jinja").write_text(template)
        keys["chat_template"] = "own.jinja"
    keys = {"kind": "chat", "tokenizer": str(TOKENIZER)} | keys
    lines = [f"{key} = {toml(value)}" for key, value in keys.items()]
    (folder / "recipe.toml").write_text("\n".join([*lines, "[splits.train]", f'files = "{file}"', ""]))
    return folder / "recipe.toml"


build, refusal = builders(write)


def targets(cache, prefix=""):
    """For each sample, the text of each run of targets."""
    found = []
    for batch in cache.loader("train", 1):
        runs = groupby(batch[f"{prefix}labels"][0].tolist(), lambda label: label != -100)
        found.append([cache.tokenizer.decode(list(run)) for is_target, run in runs if is_target])
    return found


def ids(cache, prefix=""):
    return [batch[f"{prefix}input_ids"][0].tolist() for batch in cache.loader("train", 1)]


def expected_ids(cache, messages, **options):
    return cache.tokenizer.apply_chat_template(messages, **options)["input_ids"]
