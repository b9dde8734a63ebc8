"""The ways to spell one message, since templates differ in which they read."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import product
from typing import Any

from batchmill.kinds.chat.conversations import Message, calls_of, text_of


def spellings(messages: Sequence[Message]) -> Iterator[Sequence[Message]]:
    """As given, and then with parts as text, with empty content beside tool calls, and with other arguments."""
    yield messages
    tried = [messages]
    for arguments, content in product((None, _as_object, _as_text), (dict, _in_one_text)):
        spelled = [_with_arguments(content(message), arguments) for message in messages]
        if spelled not in tried:
            tried.append(spelled)
            yield spelled


def in_parts(message: Message) -> Message:
    content = message.get("content")
    return message | {"content": [{"type": "text", "text": content}]} if isinstance(content, str) else message


def _in_one_text(message: Message) -> Message:
    return message | {"content": text_of(message)}


def _with_arguments(message: Message, convert: Callable[[Any], Any] | None) -> Message:
    if convert is None or "tool_calls" not in message:
        return message
    calls = []
    for call, function in zip(message["tool_calls"], calls_of(message), strict=True):
        converted = function | {"arguments": convert(function.get("arguments", {}))}
        calls.append(call | {"function": converted} if "function" in call else converted)
    return message | {"tool_calls": calls}


def _as_object(arguments: Any) -> Any:
    with suppress(ValueError, TypeError, RecursionError):
        return json.loads(arguments)
    return arguments


def _as_text(arguments: Any) -> str:
    return arguments if isinstance(arguments, str) else as_json(arguments)


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
