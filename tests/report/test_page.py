"""The report, in a real browser."""

import re
import shutil

import pytest
from playwright.sync_api import sync_playwright

import batchmill
from batchmill.kinds import BUNDLED
from batchmill.registry import find_kind
from flows.cache_commands import report
from tests.text import data

MARKUP = "</td><script>alert(1)</script><img src=x onerror=alert(2)>${{7*7}}$ \\frac 日本"
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def opened(browser, tmp_path):
    """A cache's report. It must load nothing, run nothing, and draw every image."""
    page, events = browser.new_page(), []
    page.on("request", lambda request: request.url.startswith("data:") or events.append(request.url))
    page.on("console", lambda message: events.append(message.text))
    page.on("dialog", lambda dialog: (events.append(dialog.message), dialog.dismiss()))

    def open_report(cache):
        report(cache.path, file := tmp_path / "report.html", None)
        page.goto(file.as_uri())
        assert events == [file.as_uri()]
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        return page

    yield open_report
    page.close()


def rows(page, table):
    return [row.locator("td").all_inner_texts() for row in page.locator(f"{table} tr:has(td)").all()]


@pytest.mark.parametrize(
    ("kind", "size", "shown"),
    [
        ("text", "tokens in text", "td:has-text('<start>')"),
        ("graph_qa", "edges in a graph", "td mark"),
        ("region_text", "boxes in a picture", "td mark"),
        ("visual_dialog", "tokens in an answer", "td:has-text('Q: ')"),
        ("image_text", "pixels on an image's short side", "td + td img"),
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
        ["train", "4", "1", "2 (50.0%)", "5 of 12 (41.67%)"],
        ["<u>", "2", "0", "0 (0.0%)", "0 of 4 (0.00%)"],
    ]
    assert rows(page, ".size") == [["train", "2", "2", "4", "4"], ["<u>", "2", "2", "2", "2"]]
    assert rows(page, "#labels")[0] == ["train", "2 of 2", "x (3)", f"{MARKUP} (1)"]
    overlap = (
        r"also in train for 1 of the 2 samples of <u>\. Sample 1 \(\S+dev.tsv, line 3\) equals sample 0 \(\S+<b>.tsv"
    )
    assert re.search(overlap, page.locator("#overlaps").inner_text())
    assert [row[2].split(":")[0] for row in rows(page, "#rejects")] == ["line 6"]
