"""Which way imports run, and that every package that the source imports is declared."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions

import pytest

import batchmill
from batchmill.kinds import BUNDLED
from batchmill.registry import find_kind
from tests.processes import ROOT, run

ORCHESTRATION = ("prefect", "dask", "distributed", "flows", "tasks")


def imports_of(folder):
    """Each file with each module or name that it imports, inside functions too."""
    for file in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert not getattr(node, "level", 0), f"{file} has a relative import"
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((file.relative_to(ROOT), prefix + alias.name) for alias in node.names)


@pytest.mark.parametrize(("folder", "forbidden"), [("lib", ORCHESTRATION), ("tasks", ["flows"])])
def test_imports_run_from_flows_to_tasks_to_the_library(folder, forbidden):
    assert len(found := list(imports_of(folder))) > 20
    assert [(file, name) for file, name in found if name.partition(".")[0] in forbidden] == []


def test_only_a_kind_itself_imports_its_modules():
    found = [pair for folder in ("lib", "tasks", "flows") for pair in imports_of(folder)]
    of_kinds = [(file, name.split(".")[2]) for file, name in found if name.startswith("batchmill.kinds.")]
    assert {kind for _, kind in of_kinds} == set(BUNDLED)
    assert [(file, kind) for file, kind in of_kinds if file.parts[2:4] != ("kinds", kind)] == []


def test_every_imported_package_is_declared():
    def plain(name):
        return re.match(r"[\w-]+", name)[0].lower().replace("_", "-")

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [
        name for extra in ("fasttext", "jieba", "openlineage") for name in project["optional-dependencies"][extra]
    ]
    declared, providers = set(map(plain, project["dependencies"] + extras)), packages_distributions()
    modules = {name.partition(".")[0] for folder in ("lib", "tasks", "flows") for _, name in imports_of(folder)}
    foreign = modules - sys.stdlib_module_names - {"batchmill", "flows", "tasks"}
    assert {module for module in foreign if declared.isdisjoint(map(plain, providers[module]))} == set()


def test_reading_a_cache_imports_neither_prefect_nor_dask(tmp_path):
    paths = [batchmill.build(find_kind(kind).example, tmp_path).path for kind in BUNDLED]
    code = "import sys, batchmill\nfor path in sys.argv[1:]: list(batchmill.open(path).loader('train', augment=True))\n"
    modules = set(run([sys.executable, "-c", code + "print(*sys.modules)", *paths]).stdout.split())
    assert "torch" in modules
    assert modules.isdisjoint(ORCHESTRATION)
