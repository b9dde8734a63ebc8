"""A chat template, rendered in Jinja's sandbox with the names and filters that Transformers offers to it.

Transformers' own renderer imports torch, which would cost every worker seconds.
"""

import datetime
import json
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment, SecurityError
from jinja2.utils import Namespace

from batchmill.errors import BadRow, InputError, cause_of, quoted
from batchmill.kinds.chat.conversations import Message
from batchmill.kinds.chat.recipe import TODAY

FIXED_DATE = "2025-01-01"
CLOCK = "strftime_now"
MAX_CAUSE_CHARS = 200


class Template:
    def __init__(self, title: str, source: str, variables: Mapping[str, Any]) -> None:
        """`title` names it in messages. `variables` are the special tokens and the recipe's options."""
        self.title = title
        try:
            self._compiled = _compiled(source)
        except (jinja2.TemplateSyntaxError, RecursionError, SyntaxError) as error:
            raise InputError(f"{title} is not valid Jinja: {cause_of(error)}") from None
        today = datetime.datetime.fromisoformat(variables.get(TODAY, FIXED_DATE))
        options = {name: value for name, value in variables.items() if name != TODAY}
        self._variables = {CLOCK: lambda format: today.strftime(format), "documents": None, **options}

    def render(self, messages: Sequence[Message], tools: Sequence[Any] | None, prompting: bool = False) -> str:
        """With `prompting`, the text ends in the generation prompt. Raises `BadRow`."""
        try:
            return self._compiled.render(
                self._variables, messages=messages, tools=tools, add_generation_prompt=prompting
            )
        except Exception as error:  # a template is a program, and may raise anything
            raise BadRow(f"{self.title} fails on it: {quoted(cause_of(error), MAX_CAUSE_CHARS)}") from None


class _GenerationMarks(Extension):
    """Accepts `{% generation %}` blocks, and prints what they hold."""

    tags = {"generation"}  # noqa: RUF012 (Jinja declares it)

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


class _PublicNamespace(Namespace):
    """A private attribute could change how Python itself treats the object."""

    def __init__(self, /, *values: Any, **named: Any) -> None:
        super().__init__()
        for name, value in dict(*values, **named).items():
            self[name] = value

    def __setitem__(self, name: str, value: Any) -> None:
        if str(name).startswith("_"):
            raise SecurityError(f"a namespace cannot hold {name!r}")
        super().__setitem__(name, value)


def _new_dict(*values: Any, **named: Any) -> dict[Any, Any]:
    """Stands for `dict`, whose unbound methods could change any mapping."""
    return dict(*values, **named)


def _to_json(
    value: Any, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


def _fail(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


@lru_cache(maxsize=4)
def _compiled(source: str) -> jinja2.Template:
    sandbox = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationMarks, loopcontrols]
    )
    sandbox.filters["tojson"] = _to_json
    vars(_new_dict)["fromkeys"] = dict.fromkeys
    sandbox.globals.update(raise_exception=_fail, dict=_new_dict, namespace=_PublicNamespace)
    return sandbox.from_string(source)
