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
NO_REAL_BOUND = 2**31  # bounds from here on only keep a number in its type, and are not shown
TABLES = {"splits": "[splits.<name>]", "augment": "[augment]", "freeze": "[freeze]"}

Schema = dict[str, Any]


def values_of(field: Schema) -> str:
    if "anyOf" in field:
        return ", or ".join(values_of(option) for option in field["anyOf"] if option.get("type") != "null")
    if "enum" in field:
        return ", ".join(f"`{value}`" for value in field["enum"])
    if field["type"] == "array":
        return f"list ({values_of(field['items'])})"
    shown = [key for key in BOUNDS if key in field and field[key] < NO_REAL_BOUND]
    bounds = [f"{BOUNDS[key]} {field[key]:,}".removesuffix(".0") for key in shown]  # pydantic's versions differ in it
    type_name = "path" if field.get("format") == "path" else TYPES[field["type"]]
    return " ".join([type_name, *bounds])


def default_of(model: Schema, key: str) -> str:
    if key in model.get("required", ()) and key != "name":  # loading a recipe fills `name` in
        return "required"
    default = model["properties"][key].get("default")
    return "" if default is None else f"`{json.dumps(default)}`"


def model_of(field: Schema, schema: Schema) -> Schema:
    """The model that a field refers to, whether it is optional or a table of several."""
    reference = field.get("additionalProperties") or field.get("anyOf", [field])[0]
    return schema["$defs"][reference["$ref"].rpartition("/")[2]]


def table(model: Schema, skipped: set[str]) -> Iterator[str]:
    yield "| Key | Values | Default | Meaning |\n|---|---|---|---|"
    for key, field in model["properties"].items():
        if key not in skipped:
            yield f"| `{key}` | {values_of(field)} | {default_of(model, key)} | {field['description']} |"


def section(title: str, schema: Schema, skipped: set[str]) -> Iterator[str]:
    yield f"\n## {title}\n"
    yield from table(schema, skipped | set(TABLES))
    for key, heading in TABLES.items():
        if key not in schema["properties"] or key in skipped:
            continue
        model = model_of(schema["properties"][key], schema)
        if model["properties"]:
            yield f"\n`{heading}`\n"
            yield from table(model, set())


def reference() -> str:
    lines = [INTRODUCTION.rstrip(), *section("Every kind", Recipe.model_json_schema(), set())]
    for name in BUNDLED:
        schema = find_kind(name).recipe.model_json_schema()
        lines += section(f"[{name}]({name}.md)", schema, set(Recipe.model_fields) - {"augment"})
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference())
