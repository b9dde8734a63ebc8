"""A row in any of its forms, as messages. Each function raises `BadRow` for what it cannot read."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from batchmill.errors import BadRow, quoted
from batchmill.kinds.chat.recipe import TrainOn
from batchmill.tabular.cells import Cell

Message = dict[str, Any]  # as a template reads it
Cells = Mapping[str, Cell]  # by the usual names of the columns

USER, ASSISTANT, SYSTEM = "user", "assistant", "system"
MAX_MESSAGES = 2000
_ROLES = {"human": USER, "gpt": ASSISTANT, "model": ASSISTANT, "observation": "tool"}
_OWN_ROLES = (USER, ASSISTANT, SYSTEM, "developer", "tool", "ipython", "function")
_REASONING_FIELDS = ("reasoning_content", "thinking", "reasoning")
_PRINTED_MESSAGES = re.compile(
    r"""\s*\[\s*\{\s*["'](role|content|from|value)["']\s*:.*["'](role|content|from|value)["']\s*:""", re.DOTALL
)


@dataclass(frozen=True)
class Conversation:
    messages: Sequence[Message]
    tools: Sequence[Any] | None
    prompt_length: int = 0  # so many messages are only context

    def target_turns(self, train_on: TrainOn) -> list[int]:
        """A first message follows no generation prompt, so it is never one."""
        answers = range(max(self.prompt_length, 1), len(self.messages))
        turns = [turn for turn in answers if self.messages[turn]["role"] == ASSISTANT]
        return [turn for turn in (turns[-1:] if train_on == "last" else turns) if not is_muted(self.messages[turn])]


def is_muted(message: Message) -> bool:
    return bool(message.get("weight") == 0)


def text_of(message: Message) -> str:
    content = message.get("content", "")
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


def conversation_of(cells: Cells, needs_answer: bool = True) -> Conversation:
    for column in ("messages", "conversations"):
        if cells.get(column):
            return _conversation(cells, _messages(cells, column), 0)
    prompt = _prompt(cells)
    column = "output" if cells.get("instruction") and not cells.get("completion") else "completion"
    answer = _messages(cells, column, ASSISTANT)
    if not prompt:
        raise BadRow("has no messages and no prompt")
    if needs_answer and not answer:
        raise BadRow(f"`{column}` is empty")
    return _conversation(cells, prompt + answer, len(prompt))


def pair_of(cells: Cells) -> list[Conversation]:
    """The chosen one, and the rejected one. All that they share at their start is the prompt."""
    prompt = _prompt(cells) or _messages(cells, "conversations")
    sides = []
    for column in ("chosen", "rejected"):
        own = _messages(cells, column, ASSISTANT)
        if not own:
            raise BadRow(f"`{column}` is empty")
        repeats_text = isinstance(cells.get("prompt"), str) and own[0]["role"] != ASSISTANT
        sides.append(own if repeats_text or own[: len(prompt)] == prompt else prompt + own)
    shared = 0
    while shared < min(map(len, sides)) and sides[0][shared] == sides[1][shared]:
        shared += 1
    if not shared:
        raise BadRow("has no `prompt`, and `chosen` and `rejected` do not start with the same message")
    return [_conversation(cells, side, shared) for side in sides]


def _conversation(cells: Cells, messages: list[Message], prompt_length: int) -> Conversation:
    if len(messages) > MAX_MESSAGES:
        raise BadRow(f"has {len(messages):,} messages, past the limit of {MAX_MESSAGES:,}")
    system = [] if messages[0]["role"] == SYSTEM else _messages(cells, "system", SYSTEM)
    return Conversation(system + messages, _tools(cells.get("tools")), len(system) + prompt_length)


def _prompt(cells: Cells) -> list[Message]:
    if cells.get("prompt") and not (cells.get("instruction") and cells.get("output")):
        return _messages(cells, "prompt", USER)
    if not cells.get("instruction"):
        return []
    texts = [cell for cell in (cells["instruction"], cells.get("input")) if cell]
    if not all(isinstance(text, str) for text in texts):
        raise BadRow("`instruction` and `input` should be text")
    return [*_history(cells.get("history")), {"role": USER, "content": "\n\n".join(map(str, texts))}]


def _history(cell: Cell) -> list[Message]:
    """Alpaca's earlier turns."""
    messages = []
    for pair in _items(cell, "history"):
        if not isinstance(pair, list) or list(map(type, pair)) != [str, str]:
            raise BadRow("`history` should be a list of pairs, each of a question and an answer")
        messages += [{"role": USER, "content": pair[0]}, {"role": ASSISTANT, "content": pair[1]}]
    return messages


def _tools(cell: Cell) -> list[Any] | None:
    tools = [_parsed(tool, "tools") if isinstance(tool, str) else tool for tool in _items(cell, "tools")]
    if not all(isinstance(tool, dict) for tool in tools):
        raise BadRow("`tools` should be a list of JSON schemas")
    return tools or None


def _items(cell: Cell, column: str) -> list[Any]:
    items = _parsed(cell, column) if isinstance(cell, str) else list(map(json.loads, cell or ()))
    if not isinstance(items, list):
        raise BadRow(f"`{column}` should be a list")
    return items


def _parsed(text: str, column: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise BadRow(f"`{column}` holds text that is not JSON: {quoted(text)}") from None


def _messages(cells: Cells, column: str, role_of_text: str | None = None) -> list[Message]:
    cell = cells.get(column)
    if not isinstance(cell, str):
        return [
            _message(item, f"message {number} of `{column}`") for number, item in enumerate(_items(cell, column), 1)
        ]
    if _PRINTED_MESSAGES.match(cell):
        raise BadRow(f"`{column}` looks like messages, but is not valid JSON; write it with `json.dumps`")
    if role_of_text is None:
        raise BadRow(f"`{column}` should be a list of messages, not the text {quoted(cell)}")
    return [{"role": role_of_text, "content": cell}]


def _message(item: Any, title: str) -> Message:
    if not isinstance(item, dict) or not isinstance(item.get("role", item.get("from")), str):
        raise BadRow(f"{title} should have `role` and `content`, or `from` and `value`")
    message = {{"from": "role", "value": "content"}.get(name, name): value for name, value in item.items()}
    spelled = message["role"].strip().lower()
    message["role"] = _ROLES.get(spelled, spelled)
    if spelled == "function_call":  # ShareGPT's form of a tool call
        called = _parsed(str(message.get("content")), "function_call")
        calls = [{"type": "function", "function": call} for call in (called if isinstance(called, list) else [called])]
        message |= {"role": ASSISTANT, "content": "", "tool_calls": calls}
    if message["role"] not in _OWN_ROLES:
        raise BadRow(f"{title} has the role {quoted(spelled)}; it should be one of {', '.join(_OWN_ROLES)}")
    if message.get("weight", 1) not in (0, 1):
        raise BadRow(f"{title} has the weight {quoted(message['weight'])}; it should be 0 or 1")
    if "function_call" in message:
        raise BadRow(f"{title} has `function_call`; write it as `tool_calls`")
    _check_calls(message, title)
    _check_content(message, title)
    reasoning = next((message[name] for name in _REASONING_FIELDS if name in message), None)
    if reasoning is None:
        return message
    if not isinstance(reasoning, str):
        raise BadRow(f"the reasoning of {title} should be text")
    return {"thinking": reasoning, **message, "reasoning_content": reasoning}  # templates read either name


def _check_content(message: Message, title: str) -> None:
    content = message.get("content")
    if content is None and not message.get("tool_calls"):
        raise BadRow(f"{title} has no content")
    if content is None or isinstance(content, str):
        return
    if not isinstance(content, list) or not all(map(_is_text_part, content)):
        raise BadRow(f"the content of {title} should be text or a list of text parts, not {quoted(content)}")


def _is_text_part(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") == "text" and isinstance(part.get("text"), str)


def _check_calls(message: Message, title: str) -> None:
    calls = message.get("tool_calls", [])
    if not isinstance(calls, list) or not all(isinstance(call, dict) for call in calls):
        raise BadRow(f"`tool_calls` of {title} should be a list of objects")
    if not all(isinstance(function, dict) and isinstance(function.get("name"), str) for function in calls_of(message)):
        raise BadRow(f"a tool call of {title} has no `name`")
    if not calls:  # some templates ask only whether the field is there
        message.pop("tool_calls", None)


def calls_of(message: Message) -> list[Any]:
    """The name and arguments of each of its tool calls."""
    return [call.get("function", call) for call in message.get("tool_calls", ())]
