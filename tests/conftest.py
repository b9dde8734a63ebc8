import logging
import os
from contextlib import nullcontext

import pytest

# The data is tiny, and other tests want the other cores. torch reads this when a test module imports it.
os.environ["OMP_NUM_THREADS"] = "1"

pytest.register_assert_rewrite("tests.prefect_api", "tests.processes", "tests.shapes", "tests.support")


@pytest.hookimpl(tryfirst=True)  # before `-m` and xdist read the marks
def pytest_collection_modifyitems(items):
    """A test that needs a Prefect server is slow. Tests that share a costly fixture go to one process."""
    for item in items:
        if "prefect_url" in item.fixturenames and not item.get_closest_marker("always"):
            item.add_marker("slow")
        subject = getattr(item, "callspec", None) and item.callspec.params.get("shared")
        if not item.get_closest_marker("slow"):
            item.add_marker(pytest.mark.xdist_group(subject or str(item.path.relative_to(item.config.rootpath))))


@pytest.fixture(scope="session", autouse=True)
def no_waiting_between_tries():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("batchmill.api.in_process.RETRY_DELAYS", [0, 0, 0])
        yield


@pytest.fixture(scope="session", autouse=True)
def private_environment(tmp_path_factory):
    """No test sees the developer's Prefect server or a launcher's rank, and none sends analytics."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [
            name
            for name in os.environ
            if name.startswith(("PREFECT_", "OPENLINEAGE")) or name in ("RANK", "WORLD_SIZE")
        ]:
            patch.delenv(name)
        patch.setenv("PREFECT_HOME", str(tmp_path_factory.mktemp("prefect")))
        patch.setenv("PREFECT_SERVER_ANALYTICS_ENABLED", "false")
        patch.setenv("DO_NOT_TRACK", "1")
        yield


@pytest.fixture(scope="session")
def prefect_url(private_environment):
    from flows.server import temporary_server

    # tests/outside runs tests in a second process, and lends them its server.
    with nullcontext(lent) if (lent := os.environ.get("TEST_PREFECT_URL")) else temporary_server() as url:
        yield url


@pytest.fixture(scope="session")
def s3_proxy(tmp_path_factory):
    from tests import s3

    with (
        s3.s3_server(tmp_path_factory.mktemp("s3")) as port,
        s3.proxy_to(port) as proxy,
        pytest.MonkeyPatch.context() as patch,
    ):
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in s3.environment_for(proxy.port).items():
            patch.setenv(name, value)
        patch.setattr("batchmill.storage.remote.RETRY_DELAYS", [0] * 6)
        yield proxy


@pytest.fixture
def bucket(s3_proxy):
    from tests import s3

    return s3.Bucket.new(s3_proxy)


@pytest.fixture
def all_caches_large(monkeypatch):
    """Every cache counts as too large to be hashed or mapped as it is opened."""
    monkeypatch.setattr("batchmill.cache.checks.FEW_FILES", 0)


@pytest.fixture
def uncompiled(monkeypatch):
    """Call it to do without the compiled loops from then on."""
    return lambda: monkeypatch.setattr("batchmill.compiled.loops._library", "a test has turned them off")


@pytest.fixture
def torch_only(monkeypatch, uncompiled):
    """Call it to take the code paths of a GPU from then on. A tensor made without a device lands on `meta`."""
    import torch

    def switch():
        uncompiled()
        monkeypatch.setattr("batchmill.ops.routes.is_host", lambda device: False)
        torch.set_default_device("meta")
        monkeypatch.setattr("batchmill.ops.either.device_named", lambda name: torch.device("cpu"))

    yield switch
    torch.set_default_device(None)


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """The `batchmill` command, in this process and in `tmp_path`."""
    from flows.cli import main

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    # Importing Prefect adds a handler that keeps the captured stream of that test, and fails once it is closed.
    handlers = [handler for handler in logging.root.handlers if not type(handler).__module__.startswith("prefect")]
    monkeypatch.setattr(logging.root, "handlers", handlers)

    def command(line, status=0, err=False):
        """Standard output; or, with `err` or of a command that fails, all that it said."""
        with pytest.raises(SystemExit) as stop:
            main(line.split())
        out, logged = capsys.readouterr()
        message = stop.value.code if isinstance(stop.value.code, str) else ""
        assert (1 if message else stop.value.code) == status, logged + message
        assert "Traceback" not in logged
        return out + logged + message if status or err else out

    return command
