"""Writes docs/recipes.md from the recipe models."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from batchmill.kinds import BUNDLED
from batchmill.recipe import Recipe
from batchmill.registry import find_kind

PAGE = Path(__file__).parents[1] / "docs" / "recipes.md"
INTRODUCTION = """\
# Recipe reference

Every key of every kind, as `scripts/make_recipe_reference.py` writes it from the models. The kinds' pages say how
the keys work together, and where a default follows from the task. Paths start at the recipe's folder.
"""
TYPES = {"string": "text", "integer": "whole number", "number": "number", "boolean": "true or false", "object": "table"}
BOUNDS = {"minimum": "from", "exclusiveMinimum": "above", "maximum": "up to", "exclusiveMaximum": "below"}
TABLES = {"splits": "[splits.<name>]", "augment": "[augment]", "freeze": "[freeze]"}

Schema = dict[str, Any]


def values_of(field: Schema) -> str:
    if "anyOf" in field:
        return ", or ".join(values_of(option) for option in field["anyOf"] if option.get("type") != "null")
    if "enum" in field:
        return ", ".join(f"`{value}`" for value in field["enum"])
    if field["type"] == "array":
        return f"list ({values_of(field['items'])})"
    bounds = [f"{word} {field[key]:,}" for key, word in BOUNDS.items() if field.get(key, 2**31) < 2**31]
    return " ".join(["path" if field.get("format") == "path" else TYPES[field["type"]], *bounds])


def table(model: Schema, skipped: set[str]) -> Iterator[str]:
    yield "| Key | Values | Default | Meaning |\n|---|---|---|---|"
    for key, field in model["properties"].items():
        if key not in skipped:
            default = "" if field.get("default") is None else f"`{json.dumps(field['default'])}`"
            default = "required" if key in model.get("required", ()) and key != "name" else default
            yield f"| `{key}` | {values_of(field)} | {default} | {field['description']} |"


def section(title: str, schema: Schema, skipped: set[str]) -> Iterator[str]:
    yield f"\n## {title}\n"
    yield from table(schema, skipped | set(TABLES))
    for key in (key for key in TABLES if key in schema["properties"] and key not in skipped):
        field = schema["properties"][key]
        reference = field.get("additionalProperties") or field.get("anyOf", [field])[0]
        if (model := schema["$defs"][reference["$ref"].rpartition("/")[2]])["properties"]:
            yield f"\n`{TABLES[key]}`\n"
            yield from table(model, set())


def reference() -> str:
    lines = [INTRODUCTION.rstrip(), *section("Every kind", Recipe.model_json_schema(), set())]
    for name in BUNDLED:
        schema = find_kind(name).recipe.model_json_schema()
        lines += section(f"[{name}]({name}.md)", schema, set(Recipe.model_fields) - {"augment"})
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference())
