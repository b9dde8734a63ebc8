"""What the source imports, beside the layers that `make lint` checks."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions

import pytest

import batchmill
from batchmill.kinds import BUNDLED
from batchmill.registry import find_kind
from tests.processes import ROOT, modules_after, run

ORCHESTRATION = ("prefect", "dask", "distributed", "flows", "tasks")


def imports_of(folder):
    """Each file with each module or name that it imports, inside functions too."""
    for file in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                if getattr(node, "level", 0):
                    assert folder == "tasks", f"{file} has a relative import"
                    continue
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((file.relative_to(ROOT), prefix + alias.name) for alias in node.names)


def test_only_a_kind_itself_imports_its_modules():
    found = [pair for folder in ("lib", "tasks", "flows") for pair in imports_of(folder)]
    of_kinds = [(file, name.split(".")[2]) for file, name in found if re.match(r"batchmill\.kinds\.[a-z]", name)]
    assert {kind for _, kind in of_kinds} == set(BUNDLED)
    assert [(file, kind) for file, kind in of_kinds if file.parts[2:4] != ("kinds", kind)] == []


def test_every_imported_package_is_declared():
    def plain(name):
        return re.match(r"[\w-]+", name)[0].lower().replace("_", "-")

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [
        name
        for extra in ("datasets", "fasttext", "hf", "http", "jieba", "openlineage")
        for name in project["optional-dependencies"][extra]
    ]
    declared, providers = set(map(plain, project["dependencies"] + extras)), packages_distributions()
    modules = {name.partition(".")[0] for folder in ("lib", "tasks", "flows") for _, name in imports_of(folder)}
    foreign = modules - sys.stdlib_module_names - {"batchmill", "flows", "tasks"}
    assert {module for module in foreign if declared.isdisjoint(map(plain, providers[module]))} == set()


def test_reading_a_cache_imports_neither_prefect_nor_dask_nor_readers_of_tables(tmp_path):
    paths = [batchmill.build(find_kind(kind).example, tmp_path).path for kind in BUNDLED]
    code = "import batchmill\nfor path in sys.argv[1:]: list(batchmill.open(path).loader('train', augment=True))"
    modules = modules_after(code, *paths)
    assert "torch" in modules
    assert modules.isdisjoint(ORCHESTRATION)
    assert modules.isdisjoint({"msgpack", "python_calamine"})  # the light install may go without them


OWN_TASKS = {"module": "tasks.py", "package": "tasks/__init__.py"}


@pytest.mark.parametrize("file", OWN_TASKS.values(), ids=OWN_TASKS)
@pytest.mark.parametrize("imports", ["tasks, flows.build_all", "flows.build_all, tasks"])
@pytest.mark.slow
def test_a_projects_own_tasks_module_survives(tmp_path, file, imports):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text("OWNER = 'the user'")
    result = run(
        [sys.executable, "-c", f"import {imports}; print(tasks.OWNER, flows.build_all.build_all.name)"], tmp_path
    )
    assert result.stdout == "the user batchmill-build-all\n", result.stderr
