"""`trace`, the lineage graph, and OpenLineage events."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from batchmill.cache.lineage_graph import lineage_graph
from batchmill.cache.manifest import find_manifest
from tests.processes import free_port, lineage_to, run_flow
from tests.text import data


@pytest.fixture
def films(tmp_path):
    return data.write(tmp_path / "films", {"train.tsv": data.tsv(*data.FILMS)})


def test_trace_says_when_its_lines_may_have_moved(cli, films):
    cli("build films --in-process")
    assert "changed" not in cli("trace caches/films train 1")
    (table := films.with_name("train.tsv")).write_text(data.tsv(*data.FILMS).replace("good", "fair"))
    assert f"{table}, line 3 (the file has changed since)" in cli("trace caches/films train 1")
    traced = json.loads(cli("trace caches/films train 1 --json"))
    assert (traced["origins"], traced["changed_since"]) == ([{"file": str(table), "line": 3}], [str(table)])


def test_the_graph_groups_many_files_and_leaves_out_implied_edges(tmp_path):
    files = {f"{number}.tsv": data.tsv(*data.FILMS) for number in range(9)}
    cache = data.build(tmp_path, files, splits={"train": list(files)})
    nodes = lineage_graph(find_manifest(cache.path))
    parents = {node.lines[0]: [nodes[parent].lines[0] for parent in node.parents] for node in nodes}
    assert nodes[0].lines == ["data/ (9 inputs)"]
    assert (parents["index train"], parents["batch train"], parents["data"]) == (
        nodes[0].lines,
        ["vocab"],
        ["batch train"],
    )


def test_a_flow_tells_of_its_inputs_its_cache_and_its_run(films, tmp_path, prefect_url, cli):
    cli("build films --in-process")
    films.write_text("max_bad_rows = 0.1\n" + films.read_text())  # a new version, and no shard to build
    environment = lineage_to(tmp_path / "events") | {"PREFECT_API_URL": prefect_url}
    (dataset,) = run_flow(films, "--out", tmp_path / "caches", **environment)
    start, end = map(json.loads, (tmp_path / "events").read_text().splitlines())
    lineage = find_manifest(tmp_path / "caches/films").lineage
    assert (start["eventType"], end["eventType"], end["job"]["name"]) == ("START", "COMPLETE", "build.films")
    assert start["run"]["runId"] == end["run"]["runId"] == lineage.prefect_run
    assert f"by Prefect run {lineage.prefect_run}" in cli("trace caches/films train 0")
    versions = {one["name"]: one["facets"]["version"]["datasetVersion"] for one in end["inputs"] + end["outputs"]}
    assert versions == {lineage.inputs[0].path: lineage.inputs[0].digest, dataset["path"]: dataset["digest"]}


def test_an_endpoint_hears_of_a_failure(cli, films, monkeypatch):
    heard = []

    class Endpoint(BaseHTTPRequestHandler):
        def do_POST(self):
            heard.append((self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
            self.send_response(200)
            self.end_headers()

    films.with_name("train.tsv").write_text("text\tlabel\nlonely\n")
    monkeypatch.setattr("flows.lineage_events.LAST_WAIT_SECONDS", 120)
    with HTTPServer(("127.0.0.1", 0), Endpoint) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("OPENLINEAGE_URL", f"http://127.0.0.1:{server.server_port}")
        assert "OpenLineage" not in cli("build films --in-process", 1)
        server.shutdown()
    assert [(path, event["eventType"]) for path, event in heard] == [("/api/v1/lineage", s) for s in ("START", "FAIL")]
    assert "line 2" in heard[1][1]["run"]["facets"]["errorMessage"]["message"]


@pytest.mark.parametrize("fault", ["endpoint", "extra"])
def test_a_dead_endpoint_or_a_missing_extra_gives_one_warning(cli, films, tmp_path, monkeypatch, fault):
    monkeypatch.setenv("OPENLINEAGE_URL", f"http://127.0.0.1:{free_port()}")
    if fault == "extra":
        monkeypatch.setitem(sys.modules, "openlineage.client", None)
    data.write(tmp_path / "more", {"train.tsv": data.tsv(*data.FILMS)})
    (warning,) = (line for line in cli("build films more --in-process", err=True).splitlines() if "Lineage" in line)
    assert fault in warning
    assert (tmp_path / "caches/more/manifest.json").exists()
