"""Link the installed packages of a requirements file, and all that they need, into another site-packages folder."""

import sys
from importlib.metadata import Distribution, distribution
from pathlib import Path

from packaging.requirements import Requirement


def with_dependencies(requirements: list[Requirement]) -> list[Distribution]:
    found = {}
    seen = set()
    while requirements:
        requirement = requirements.pop()
        package = distribution(requirement.name)
        found[package.name] = package
        for extra in {"", *requirement.extras}:
            if (package.name, extra) not in seen:
                seen.add((package.name, extra))
                needs = map(Requirement, package.requires or [])
                requirements += [need for need in needs if not need.marker or need.marker.evaluate({"extra": extra})]
    return list(found.values())


def main(requirements_file: Path, site_packages: Path) -> None:
    lines = [line for line in requirements_file.read_text().splitlines() if line and not line.startswith("#")]
    for package in with_dependencies(list(map(Requirement, lines))):
        for name in {file.parts[0] for file in package.files or []} - {"..", "__pycache__"}:
            link = site_packages / name
            if not link.is_symlink():  # NVIDIA's packages share a folder
                link.symlink_to(package.locate_file(name))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
