"""The Prefect server under contention, and when it does not answer."""

import os
import socket
import sqlite3
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from pathlib import Path

import pytest

import batchmill
from tests.prefect_api import ask
from tests.support import prefect_settings


def test_a_click_on_run_waits_for_another_writer(prefect_url):
    flow = ask(prefect_url, "/flows/", {"name": "clicked"})
    deployment = ask(prefect_url, "/deployments/", {"name": "clicked", "flow_id": flow["id"]})
    database = sqlite3.connect(Path(os.environ["PREFECT_HOME"], "prefect.db"), timeout=60)
    with ThreadPoolExecutor() as pool, closing(database):
        database.execute("UPDATE flow SET tags = '[\"written\"]' WHERE name = 'clicked'")
        click = pool.submit(ask, prefect_url, f"/deployments/{deployment['id']}/create_flow_run", {})
        wait([click], timeout=2)  # a refusal would come at once
        database.commit()
        assert click.result()["state"]["type"] == "SCHEDULED"


def test_a_temporary_server_that_is_too_slow(tmp_path, monkeypatch):
    from flows.server import temporary_server

    monkeypatch.setenv("PREFECT_HOME", str(tmp_path))
    monkeypatch.setattr("flows.server.START_SECONDS", 0.01)
    monkeypatch.setattr("flows.server_launch.STOP_SECONDS", 0)
    refused = pytest.raises(batchmill.BatchmillError, match=r"did not start: it timed out after 0\.01 seconds")
    with prefect_settings(HOME=tmp_path), refused, temporary_server():
        pass


@pytest.mark.parametrize("at_first", [True, False], ids=["from the start", "later"])
def test_a_configured_server_that_falls_silent(prefect_url, at_first):
    from prefect.client.orchestration import get_client

    from flows.server import any_server

    with socket.create_server(("127.0.0.1", 0)) as mute:
        silence = {
            "API_URL": f"http://127.0.0.1:{mute.getsockname()[1]}/api",
            "API_REQUEST_TIMEOUT": 0.1,
            "CLIENT_MAX_RETRIES": 0,
        }
        with (
            pytest.raises(batchmill.BatchmillError, match=r"Prefect server at \S+ does not answer \(timed out\)"),
            prefect_settings(**silence) if at_first else prefect_settings(API_URL=prefect_url),
            any_server(),
            prefect_settings(**silence),
        ):
            get_client(sync_client=True).hello()


@pytest.mark.parametrize("line", ["build --in-process", "plan", "clean"])
def test_a_time_out_without_a_text_is_still_named(cli, monkeypatch, line):
    def time_out(*_):
        raise TimeoutError

    monkeypatch.setattr("batchmill.pipeline.build.target_at", time_out)
    monkeypatch.setattr("batchmill.pipeline.cleaning.clean.caches_in", time_out)
    assert ": timed out" in cli(line, 1)
