"""The report, in a real browser."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

import batchmill
from batchmill.kinds import BUNDLED
from batchmill.registry import find_kind
from batchmill.report import labels
from flows.cache_commands import report
from tests.chat import data as chat
from tests.processes import ROOT
from tests.text import data

MARKUP = "</td><script>alert(1)</script><img src=x onerror=alert(2)>${{7*7}}$ \\frac 日本"
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
PLOTS_KEEP_THEIR_SIZE = """[...document.querySelectorAll('img[src^="data:image/svg"]')]
    .every(image => image.width >= image.naturalWidth - 1)"""


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def opened(browser, tmp_path):
    """A cache's report. It must load nothing, run nothing, draw every image, and fit a narrow window as a wide one."""
    page, events = browser.new_page(), []
    page.on("request", lambda request: request.url.startswith("data:") or events.append(request.url))
    page.on("console", lambda message: events.append(message.text))
    page.on("dialog", lambda dialog: (events.append(dialog.message), dialog.dismiss()))

    def open_report(cache):
        report(cache.path, file := tmp_path / "report.html", None)
        page.goto(file.as_uri())
        assert events == [file.as_uri()]
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
        for width in (400, 1200):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
            assert page.evaluate(PLOTS_KEEP_THEIR_SIZE)
        return page

    yield open_report
    page.close()


def rows(page, table):
    cells = "rows => rows.map(row => [...row.cells].map(cell => cell.innerText.trim()))"
    return page.locator(f"{table} tr:has(td)").evaluate_all(cells)


@pytest.mark.parametrize(
    ("kind", "size", "shown"),
    [
        ("text", "tokens in text", "td:has-text('<start>')"),
        ("graph_qa", "edges in a graph", "td mark"),
        ("region_text", "boxes in a picture", "td mark"),
        ("visual_dialog", "tokens in an answer", "td:has-text('Q: ')"),
        ("image_text", "pixels on an image's short side", "td + td img"),
        ("chat", "targets in a sample", "td mark:has-text('<|end|>')"),
        ("corpus", "tokens in a document", "th:has-text('document 2')"),
        ("text_pairs", "tokens in the target", "th:has-text('target')"),
    ],
)
def test_each_kind_has_sizes_and_samples(opened, tmp_path, kind, size, shown):
    assert kind in BUNDLED
    cache = batchmill.build(find_kind(kind).example, tmp_path)
    page = opened(cache)
    assert [row[:2] for row in rows(page, "#splits")] == [
        [name, str(len(cache.dataset(name)))] for name in cache.splits
    ]
    assert size in page.locator("h3").all_inner_texts()
    assert page.locator(f".sample {shown}").count()


def test_its_figures_are_right_and_users_text_stays_text(opened, tmp_path):
    train = [("text", "label"), ("a b", MARKUP), ("a b a b a", "x"), ("a rare", "x"), (MARKUP, "x"), (MARKUP, "")]
    files = {"<b>.tsv": data.tsv(*train), "dev.tsv": data.tsv(("text", "label"), ("b a", "x"), ("a b", "x"))}
    keys = {"tokenizer": "space", "add_start_end": False, "min_count": 2, "max_length": 4, "max_bad_rows": 0.5}
    cache = data.build(tmp_path, files, name="<i>{{1}}", splits={"train": "<b>.tsv", "<u>": "dev.tsv"}, **keys)
    page = opened(cache)
    assert page.locator("h1").inner_text() == "<i>{{1}}"
    assert not page.locator("script, i, u, img[src=x]").count()
    assert rows(page, "#splits") == [
        ["train", "4", "1", "2", "12", "5 (41.7%)"],
        ["<u>", "2", "0", "0", "4", "0 (0.0%)"],
    ]
    assert rows(page, ".size") == [["train", "2", "2", "4", "4"], ["<u>", "2", "2", "2", "2"]]
    assert rows(page, ".labels") == [["x", "3 (75.0%)", "2 (100.0%)"], [MARKUP, "1 (25.0%)", "0 (0.0%)"]]
    assert page.locator("h2").first.inner_text() == "What needs attention"
    assert "1 of 2 samples (50.0%) of <u> is also in train" in said(page, ".leak")
    assert rows(page, ".leak") == [["dev.tsv, line 3", "<b>.tsv, line 2"]]
    assert rows(page, ".bad") == [["<b>.tsv, line 6", "the target `label` is empty"]]
    assert "In train, 2 of 4 samples (50.0%) lost tokens" in said(page, ".cut")
    assert "Nothing needs attention" not in said(page, "#attention")


def said(page, selector):
    return " ".join(page.locator(selector).all_inner_texts())


def of_splits(root, header=("text", "label"), keys=None, **splits):
    files = {f"{name}.tsv": data.tsv(header, *own) for name, own in splits.items()}
    return data.build(root, files, splits={name: f"{name}.tsv" for name in splits}, tokenizer="space", **keys or {})


def test_sound_data_needs_no_attention(opened, tmp_path):
    page = opened(of_splits(tmp_path, train=[("a", "x"), ("b", "y")], val=[("a b", "x"), ("b a", "y")]))
    assert page.locator(".finding").count() == 1
    assert "Nothing needs attention" in said(page, ".finding")
    assert "equally frequent" in said(page, ".labels")


def test_notes_and_dropped_rows_come_first(opened, tmp_path):
    page = opened(of_splits(tmp_path, keys={"dedup": "exact"}, train=[("a", "x"), ("a", "x"), ("b", "X")]))
    ((place, cause),) = rows(page, "#attention .dropped")
    assert place == "train.tsv, line 3" and cause.endswith(" train.tsv, line 2")
    (note,) = page.locator("#attention .notes li").all_inner_texts()
    assert "are different labels" in note


@pytest.mark.parametrize(("cap", "summary"), [(1_000, "All 9"), (4, "The first 4 of 9")])
def test_shared_rows_are_listed_up_to_a_stated_cap(opened, tmp_path, monkeypatch, cap, summary):
    monkeypatch.setattr("batchmill.report.overlap.MOST_TWINS", cap)
    train = [(f"film {number}", "x") for number in range(20)]
    page = opened(of_splits(tmp_path, train=train, val=[("other", "x"), *train[5:14]]))
    assert said(page, ".leak summary") == summary
    assert rows(page, ".leak") == [[f"val.tsv, line {3 + n}", f"train.tsv, line {7 + n}"] for n in range(9)][:cap]


def test_every_label_is_whole_and_wide_tables_scroll_in_their_box(opened, tmp_path):
    names = [f"{'a long name ' * 6}{'x' * 80} {number}" for number in range(30)]
    train = [(f"a{number} b{turn}", name) for number, name in enumerate(names) for turn in range(30 - number)]
    others = {f"{'long' * 9}{number}": [(f"c{number}", names[0])] for number in range(4)}
    page = opened(of_splits(tmp_path, train=train, **others))
    expected = [[name, f"{30 - number} ({(30 - number) / 465:.1%})"] for number, name in enumerate(names)]
    assert [row[:2] for row in rows(page, ".labels")] == expected
    assert "the imbalance is 30.0 to 1" in said(page, ".labels") and "lacks 29 labels" in said(page, ".labels")
    page.set_viewport_size({"width": 400, "height": 800})
    assert page.locator(".labels .box").evaluate("box => (box.scrollLeft = 50, box.scrollLeft)") == 50


def test_labels_beyond_the_cap_keep_their_count(opened, tmp_path, monkeypatch):
    monkeypatch.setattr(labels, "MOST_LABELS", 2)
    page = opened(of_splits(tmp_path, train=[("a", label) for label in "pppqqrst"]))
    assert rows(page, ".labels") == [["p", "3 (37.5%)"], ["q", "2 (25.0%)"], ["the other 3 together", "3 (37.5%)"]]


@pytest.mark.parametrize(
    ("keys", "train", "expected"),
    [
        (
            {"task": "multi_label", "target": "p", "label_separator": ","},
            [("a", "x,y", ""), ("b", "x", "")],
            [["x", "2 (100.0%)"], ["y", "1 (50.0%)"]],
        ),
        (
            {"task": "tagging", "target": "p", "add_start_end": True},
            [("a b c", "X X X", ""), ("d", "O", "")],
            [["X", "3 (75.0%)"], ["O", "1 (25.0%)"]],
        ),
        (
            {"target": ["p", "q"]},
            [("a", "x", "u"), ("b", "x", "v")],
            [["x", "2 (100.0%)"], ["u", "1 (50.0%)"], ["v", "1 (50.0%)"]],
        ),
    ],
)
def test_a_share_is_of_what_the_task_labels(opened, tmp_path, keys, train, expected):
    page = opened(of_splits(tmp_path, ("text", "p", "q"), keys, train=train))
    assert rows(page, ".labels") == expected


@pytest.mark.parametrize(("values", "figures"), [([-1, 0.5, 5], ["-1", "1.5", "5"]), ([0, 0, 0], ["0", "0", "0"])])
def test_a_regression_target_has_a_histogram(opened, tmp_path, values, figures):
    page = opened(of_splits(tmp_path, keys={"task": "regression"}, train=[("a", value) for value in values]))
    assert page.locator(".target img").count() == 1
    assert rows(page, ".target") == [["train", "3", *figures]]


def test_an_embeddings_score_has_a_histogram(opened, tmp_path):
    (tmp_path / "a.csv").write_text("a,b,s\nThe goat.,The owl.,1\nThe owl.,The bee.,4\n")
    tokenizer = find_kind("text_pairs").example / "tokenizer"
    (tmp_path / "pairs.toml").write_text(
        f'kind = "text_pairs"\ntask = "embedding"\ntokenizer = "{tokenizer}"\ninputs = ["a", "b"]\ntarget = "s"\n'
        'splits.train.files = "a.csv"'
    )
    page = opened(batchmill.build(tmp_path / "pairs.toml", tmp_path / "out"))
    assert rows(page, ".target") == [["train", "2", "1", "2.5", "4"]]
    assert page.locator(".sample").first.locator("th").all_inner_texts() == ["a", "b", "score"]


@pytest.mark.parametrize(
    ("records", "keys", "marked"),
    [
        ([[chat.ASK, chat.said("assistant", f"<i>\n{MARKUP[:13]}")]], {}, {"text": f"<i>\n{MARKUP[:13]}"}),
        (
            [{"prompt": "Hi", "chosen": "Yes", "rejected": "No"}],
            {"task": "preference"},
            {"chosen": "Yes", "rejected": "No"},
        ),
        (
            [[chat.ASK, chat.ANSWER]] * 2,
            {"pack": True, "max_length": 128},
            {"conversation 1": "In a barn.", "conversation 2": "In a barn."},
        ),
    ],
)
def test_a_chats_targets_are_marked(opened, tmp_path, records, keys, marked):
    page = opened(chat.build(tmp_path, records, **keys))
    assert page.locator(".sample th").all_inner_texts() == list(marked)
    assert page.locator(".sample mark").all_inner_texts() == [f"{text}<|end|>" for text in marked.values()]
    assert all("<|turn|>user\n" in text for text in page.locator(".sample td").all_inner_texts())


@pytest.mark.parametrize("folder", sorted((ROOT / "tests/engine/released/v1").iterdir()), ids=lambda path: path.name)
def test_a_released_cache_has_a_report(opened, folder):
    cache = batchmill.open(folder)
    page = opened(cache)
    assert page.locator(".sample").count()
    assert ("Only token ids could be compared" in said(page, "#attention")) == (len(cache.splits) > 1)
    assert ("does not say whether any sample was cut" in said(page, "#attention")) == (folder.name == "text")
