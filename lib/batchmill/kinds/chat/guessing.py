"""A recipe for conversations that a user has brought: `batchmill init FILE`."""

import re

from batchmill.errors import quoted
from batchmill.guessing.guess import Column, Guess, Look, Setting, table_splits

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
_PAIRS = (("prompt", "completion"), ("instruction", "output"), ("prompt", "response"), ("instruction", "response"))
_ANSWER_NAMES = {"prompt": "completion", "instruction": "output"}
_MESSAGES_AS_JSON = re.compile(r'\s*\[\s*\{.*"(role|from)"\s*:', re.DOTALL)


def guess(look: Look) -> Guess | None:
    chosen, rejected = look.named("chosen"), look.named("rejected")
    if chosen and rejected and chosen.holds(str, list):
        task = Setting("task", "preference", "the rows have a chosen and a rejected answer")
        return _guess(look, task, {"chosen": chosen, "rejected": rejected})
    lists = list(filter(_holds_messages, look.columns))
    whole = look.named("messages", "conversations")
    if whole in lists:
        return _of_messages(look, whole)
    for prompt_name, answer_name in _PAIRS:
        prompt, answer = look.named(prompt_name), look.named(answer_name)
        if prompt and answer and answer.holds(str, list) and not look.named("label"):
            task = Setting("task", "sft", f"{quoted(answer.name)} seems to answer {quoted(prompt.name)}")
            return _guess(look, task, {prompt_name: prompt, _ANSWER_NAMES[prompt_name]: answer})
    return _of_messages(look, lists[0]) if lists else None


def _holds_messages(column: Column) -> bool:
    def is_messages(value: object) -> bool:
        if isinstance(value, list):
            return bool(value) and isinstance(value[0], dict) and ("role" in value[0] or "from" in value[0])
        return isinstance(value, str) and bool(_MESSAGES_AS_JSON.match(value))

    return 2 * len(list(filter(is_messages, column.filled))) > len(column.filled)


def _of_messages(look: Look, column: Column) -> Guess:
    task = Setting("task", "sft", f"{quoted(column.name)} holds messages")
    return _guess(look, task, {"conversations" if column.name == "conversations" else "messages": column})


def _guess(look: Look, task: Setting, columns: dict[str, Column]) -> Guess:
    settings = [task, Setting("tokenizer", TOKENIZER, "name your model's own, since it brings the chat template")]
    if renamed := {name: column.name for name, column in columns.items() if column.name != name}:
        settings.append(Setting("inputs", renamed))
    return Guess(settings, table_splits(look), list(columns.values()))
