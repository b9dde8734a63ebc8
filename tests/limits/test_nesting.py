import pytest

import batchmill
from tests.limits.capped import build_with_endless_recursion, refusal, refused_build
from tests.visual_dialog import data as dialogs

JSON, SETTINGS = (f"is nested too deeply, past the limit of {levels} levels" for levels in (100, 32))
DIGITS = "holds a number past the limit of 1,000 digits"


def nested(levels):
    return "[" * levels + "]" * levels


def row(text='"good"', other="0"):
    return f'{{"text": {text}, "label": 1, "other": {other}}}\n'.encode()


@pytest.mark.parametrize("levels", [100, 900, 5_000_000])
def test_a_json_line(text_recipe, levels):
    message = refused_build(text_recipe("rows.jsonl", row() + row(other=nested(levels))))
    assert f"rows.jsonl, line 2: its JSON {JSON}" in message


def test_the_limit_is_not_pythons(text_recipe):
    assert JSON in refusal(build_with_endless_recursion, text_recipe("rows.jsonl", row() + row(nested(1_000_000))))


def test_a_line_at_the_limit_is_read_from_deep_in_a_program(text_recipe, tmp_path):
    def build(frames):
        return build(frames - 1) if frames else batchmill.build(recipe, tmp_path / "out", device="cpu")

    rows = row(other=nested(99)) + row(f'"{"[" * 500}"') + row(nested(99))
    recipe = text_recipe("rows.jsonl", rows, "max_bad_rows = 0.5")
    (cause,) = build(500).rejects["cause"]
    assert cause.startswith("line 3: `text` holds a list")


def test_a_json_document(folder):
    assert f"dialogs.json {JSON}" in refused_build(dialogs.write(folder, {"dialogs.json": nested(10**7).encode()}))


def test_a_value_at_the_limit_can_be_quoted(folder):
    files = dialogs.raw()
    for _ in range(96):
        dialogs.dialogs_of(files)[0]["image_id"] = [dialogs.dialogs_of(files)[0]["image_id"]]
    assert f"`image_id` is {'[' * 57}..., not a whole number" in refused_build(dialogs.write(folder, files))


@pytest.mark.parametrize("key", ["config", "vocab"])
def test_json_that_a_recipe_names(text_recipe, key):
    recipe = text_recipe(keys=f'{key} = "deep"', deep=f'{{"word": {nested(100)}}}'.encode())
    assert f"`{key}`: deep {JSON}" in refused_build(recipe)


RECIPES = {
    "lists": (f"labels = {nested(32)}", SETTINGS),
    "endless lists": (f"labels = {nested(400_000)}", SETTINGS),
    "tables": ("labels = " + "{a.b.c = " * 20 + "1" + "}" * 20, SETTINGS),
    "a dotted key": ("a." * 400_000 + "a = 1", SETTINGS),
    "a dotted header": ("[" + "'a' . \"b\"." * 50_000 + "a]", SETTINGS),
    "a decimal number": ("min_count = " + "9" * 500_000, DIGITS),
    "a hexadecimal number": ("min_count = 0x" + "f" * 500_000, DIGITS),
    "its size": ("#" * 2**20, "is over 1 MiB"),
    "at the limit": (f"labels = {nested(31)}", "needs correcting:\n  line 2: `labels` should be a list of labels"),
}


@pytest.mark.parametrize(("keys", "message"), RECIPES.values(), ids=RECIPES)
def test_a_recipe(text_recipe, keys, message):
    assert f"recipe.toml {message}" in refused_build(text_recipe(keys=keys))


def chained(first, form, count):
    return f"a0: &a0 {first}\n" + "".join(f"a{n + 1}: &a{n + 1} {form.replace('*', f'*a{n}')}\n" for n in range(count))


YAMLS = {
    "lists": (f"corpus: {nested(32)}", SETTINGS),
    "endless lists": (f"corpus: {nested(400_000)}", SETTINGS),
    "deep by aliases": (chained("[]", "[*]", 31), SETTINGS),
    "a list in itself": ("corpus: &a [*a]", SETTINGS),
    "wide by aliases": (chained("[x]", "[*, *, *, *, *, *]", 20), "has more than the limit of 100,000 values"),
    "wide by merges": (chained("{x: 1}", "{<<: [*, *, *, *, *, *]}", 14), "has more than the limit of 100,000 values"),
    "a number in base 60": ("corpus: 1" + ":1" * 200_000, DIGITS),
    "a wrong tag": ("corpus: !!timestamp coco", "is not valid YAML"),
    "at the limit": (chained("[]", "[*]", 30), "has no value for `corpus`"),
}


@pytest.mark.parametrize(("content", "message"), YAMLS.values(), ids=YAMLS)
def test_a_corpus_yaml(folder, content, message):
    (folder / "corpus.yaml").write_text(content)
    (folder / "recipe.toml").write_text('kind = "region_text"\ntokenizer = "."\nsplits.train.yaml = "corpus.yaml"')
    assert f"corpus.yaml {message}" in refused_build(folder / "recipe.toml")
