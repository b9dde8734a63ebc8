"""Saving the tokenizer with the chat template that the recipe chooses."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from batchmill.errors import InputError, suggest
from batchmill.kinds.chat.template import CLOCK
from batchmill.pipeline.side_process import needs_no_torch
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Output
from batchmill.sources.inputs import InputFile
from batchmill.tokenizing import hub_tokenizer
from batchmill.tokenizing.traits import Traits

SETUP_FILE = "chat.json"


@dataclass(frozen=True)
class Setup:
    """What printing needs of the tokenizer. The cache keeps it as `SETUP_FILE`."""

    template: str
    tool_template: str  # for a row with tools
    special_tokens: Mapping[str, Any]  # by the names that a template knows
    split_special_tokens: bool


@dataclass(frozen=True)
class TokenizerFacts:
    traits: Traits
    prints_date: bool


@shard("chat.save_tokenizer")
@needs_no_torch
def save_tokenizer(
    out: Output, *, files: hub_tokenizer.TokenizerSource, template: InputFile | str | None
) -> TokenizerFacts:
    with hub_tokenizer.loaded(files) as tokenizer:
        if template is not None:  # `cache.tokenizer` then prints as the build did
            tokenizer.chat_template = _chosen_template(template, _named_templates(tokenizer))
        named = _named_templates(tokenizer)
        if "default" not in named:
            choices = f", or one of {', '.join(named)}" if named else ""
            raise InputError(
                f"`tokenizer` has no default chat template. Name a Jinja file in `chat_template`{choices}."
            )
        for_tools = named.get("tool_use", named["default"])
        setup = Setup(named["default"], for_tools, tokenizer.special_tokens_map, tokenizer.split_special_tokens)
        traits = Traits.of(tokenizer)
        hub_tokenizer.save(out, tokenizer)
    out.file(SETUP_FILE, json.dumps(asdict(setup), sort_keys=True).encode())
    return TokenizerFacts(traits, prints_date=CLOCK in setup.template + setup.tool_template)


def _named_templates(tokenizer: Any) -> dict[str, str]:
    own = tokenizer.chat_template or {}
    return own if isinstance(own, dict) else {"default": own}


def _chosen_template(template: InputFile | str, named: Mapping[str, str]) -> str:
    if isinstance(template, InputFile):
        try:
            return template.read().decode("utf-8-sig")
        except UnicodeDecodeError:
            raise InputError(f"`chat_template`: {template.path} is not UTF-8 text") from None
    if template not in named:
        raise InputError(
            f"`chat_template`: `{template}` is no file and none of the tokenizer's; {suggest(template, named)}"
        )
    return named[template]
