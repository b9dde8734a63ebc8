"""Where the targets lie in a printed conversation.

A turn is printed twice: as the prompt that asks for it, and finished. Its target is what the second adds to the first,
up to the end-of-turn token. If the whole conversation starts with every finished turn, it is one sample. Otherwise the
template rewrites earlier turns, and each finished turn is a sample of its own.
"""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from os.path import commonprefix
from typing import Any, NamedTuple, TypeVar

from batchmill.errors import BadRow, InputError
from batchmill.kinds.chat.conversations import ASSISTANT, USER, Conversation, Message, calls_of, is_muted, text_of
from batchmill.kinds.chat.recipe import TrainOn
from batchmill.kinds.chat.spellings import as_json, in_parts, spellings
from batchmill.kinds.chat.template import Template

# The topics of notes.
BY_TURN, OTHER_PROMPT, UNCLOSED = "by turn", "other prompt", "unclosed"
LOST_REASONING, LOST_REMARK, EMPTY_ANSWER, SPEAKS_FIRST = "lost reasoning", "lost remark", "empty answer", "first"

MAX_PRINTED_CHARS = 1 << 26  # a conversation's length times its target turns
MAX_PROMPT_REST = 64  # characters of a generation prompt that the finished turn may lack
_QUESTION, _ANSWER, _FOLLOW_UP = "Qzq1", "Zqz2", "Xqx3"  # texts that no template has of its own

T = TypeVar("T")


class Span(NamedTuple):
    start: int
    stop: int


class Printed(NamedTuple):
    """One sample."""

    text: str
    targets: Sequence[Span]  # of characters, in order


@dataclass
class Marked:
    samples: list[Printed] = field(default_factory=list)
    topics: set[str] = field(default_factory=set)


class _LeftOut(BadRow):
    """The template has printed the conversation without a part of it."""


class Marker:
    """Finds targets for one template. Its methods raise `BadRow`."""

    def __init__(
        self, template: Template, added_tokens: Sequence[str], eos_token: str | None, tools: Sequence[Any] | None
    ) -> None:
        """Raises `InputError` if the template cannot serve even one question and its answer, with these tools."""
        self._template = template
        longest_first = sorted(filter(str.strip, added_tokens), key=len, reverse=True)
        self._token = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")
        self._wants_parts = False
        trial = [_said(USER, _QUESTION), _said(ASSISTANT, _ANSWER), _said(USER, _FOLLOW_UP)]
        try:
            self._wants_parts = self._reads_only_parts(trial[:2], tools)
            trial = self._shaped(trial)
            finished = template.render(trial[:2], tools)
            if finished.count(_ANSWER) != 1 or _QUESTION not in finished:
                raise BadRow("it does not print the question, and the answer once")
            ending = finished.partition(_ANSWER)[2]
            between = ending
            with suppress(BadRow):  # some templates take only one turn
                between = template.render(trial, tools).partition(_ANSWER)[2]
            shared = len(_shared_start(ending, between))
            closer = self._closer(ending, shared, eos_token) or self._closer(ending, len(ending), eos_token)
            self._closes = bool(closer)
            self._trailer = ending.removeprefix(closer) if closer else ""  # follows the end-of-turn token
            self._span(Conversation(trial[:2], tools), 1, finished, set())
        except BadRow as error:
            raise InputError(
                f"{template.title} cannot be used. Tried on one question and its answer, {error}. "
                "Name another in `chat_template`."
            ) from None

    def _reads_only_parts(self, trial: Sequence[Message], tools: Sequence[Any] | None) -> bool:
        for messages, are_parts in ((trial, False), (list(map(in_parts, trial)), True)):
            with suppress(BadRow):
                if _ANSWER in self._template.render(messages, tools):
                    return are_parts
        return False

    def _shaped(self, messages: Sequence[Message]) -> list[Message]:
        return list(map(in_parts, messages) if self._wants_parts else messages)

    def _closer(self, ending: str, within: int, eos_token: str | None) -> str:
        """What follows an answer, up to the end token, or else to the end of the first run of added tokens."""
        if eos_token and eos_token in ending[:within]:
            return ending[: ending.index(eos_token) + len(eos_token)]
        stop = 0
        found = self._token.search(ending, 0, within)
        while found:
            stop = found.end()
            found = self._token.match(ending, stop, within)
            if found and ending[found.end() : found.end() + 1].isalpha():  # a role's name, so it opens the next turn
                break
        return ending[:stop]

    def mark(self, conversation: Conversation, train_on: TrainOn) -> Marked:
        return self._in_any_spelling(conversation, lambda spelled: self._mark(spelled, train_on))

    def prompt(self, conversation: Conversation) -> str:
        """The text that asks for the next turn."""

        def printed(spelled: Conversation) -> str:
            self._whole(spelled)
            return self._template.render(spelled.messages, spelled.tools, prompting=True)

        return self._in_any_spelling(conversation, printed)

    def _in_any_spelling(self, conversation: Conversation, work: Callable[[Conversation], T]) -> T:
        faults = []
        for messages in spellings(conversation.messages):
            try:
                return work(replace(conversation, messages=self._shaped(messages)))
            except BadRow as error:
                faults.append(error)
        raise next((fault for fault in faults if isinstance(fault, _LeftOut)), faults[0])

    def _mark(self, conversation: Conversation, train_on: TrainOn) -> Marked:
        messages, tools = conversation.messages, conversation.tools
        whole = self._whole(conversation)
        turns = conversation.target_turns(train_on)
        if len(whole) * max(len(turns), 1) > MAX_PRINTED_CHARS:
            raise BadRow(f"its characters times its target turns are past the limit of {MAX_PRINTED_CHARS:,}")
        marked = Marked()
        if train_on == "all":
            for turn in turns:
                self._check_turn(conversation, turn, whole, marked.topics)
            marked.samples = [Printed(whole, self._all_but_muted(conversation, whole))]
            return marked
        if messages[0]["role"] == ASSISTANT and not conversation.prompt_length:
            marked.topics.add(SPEAKS_FIRST)
        for turn in turns:
            finished = whole if turn == len(messages) - 1 else self._template.render(messages[: turn + 1], tools)
            span = self._span(conversation, turn, finished, marked.topics)
            self._check_turn(conversation, turn, finished[span.start :], marked.topics)
            marked.samples.append(Printed(finished, [span]))
        if turns and all(whole.startswith(text[: span.stop]) for text, (span,) in marked.samples):
            spans = [self._with_next_role(span, whole) for _, (span,) in marked.samples]
            marked.samples = [Printed(whole, spans)]
        elif len(turns) > 1:
            marked.topics.add(BY_TURN)
        if not self._closes and any(spans[-1].stop == len(text) for text, spans in marked.samples):
            marked.topics.add(UNCLOSED)
        return marked

    def _span(self, conversation: Conversation, turn: int, finished: str, topics: set[str]) -> Span:
        earlier, tools = conversation.messages[:turn], conversation.tools
        prompt = self._template.render(earlier, tools, prompting=True)
        start = len(prompt)
        if not finished.startswith(prompt):
            # The turn starts where the two part. Another answer rules out that they agree further by chance.
            other = self._template.render([*earlier, *self._shaped([_said(ASSISTANT, _ANSWER)])], tools)
            start = len(_shared_start(prompt, finished, other))
            history = _shared_start(prompt, self._template.render(earlier, tools))
            if start < len(history) or len(prompt) - start > MAX_PROMPT_REST:
                raise BadRow(
                    f"{self._template.title} changes the earlier messages once message {turn + 1} is added, "
                    "so the start of that turn is ambiguous"
                )
            topics.add(OTHER_PROMPT)
        stop = len(finished.removesuffix(self._trailer).rstrip()) if self._closes else len(finished)
        return Span(start, max(start, stop))

    def _with_next_role(self, span: Span, whole: str) -> Span:
        """Without an end-of-turn token, a model ends its turn with the token that opens the next."""
        following = None if self._closes else self._token.match(whole, span.stop)
        return Span(span.start, following.end()) if following else span

    def _all_but_muted(self, conversation: Conversation, whole: str) -> list[Span]:
        def printed_length(count: int) -> int:
            text = self._template.render(conversation.messages[:count], conversation.tools) if count else ""
            for start in (text, text.removesuffix(self._trailer)):
                if whole.startswith(start):
                    return len(start)
            raise BadRow(f"{self._template.title} rewrites earlier turns, so a message with `weight` 0 cannot be found")

        bounds = [0]
        for number, message in enumerate(conversation.messages):
            if is_muted(message):
                bounds += [printed_length(number), printed_length(number + 1)]
        bounds.append(len(whole))
        return [
            Span(start, stop)
            for start, stop in zip(bounds[::2], bounds[1::2], strict=True)
            if whole[start:stop].strip()
        ]

    # What a template leaves out without an error.

    def _whole(self, conversation: Conversation) -> str:
        messages, tools, title = conversation.messages, conversation.tools, self._template.title
        whole = self._template.render(messages, tools)
        for number, message in enumerate(messages):
            for call in calls_of(message):
                if call["name"] not in whole or self._ignores(conversation, number, whole, {"tool_calls": None}):
                    raise _LeftOut(f"{title} leaves out the tool calls of message {number + 1}")
                arguments = call.get("arguments")
                if isinstance(arguments, str) and (arguments not in whole or json.dumps(arguments) in whole):
                    raise BadRow(f"{title} misprints the arguments of a tool call in message {number + 1}")
            content, text = message.get("content"), text_of(message).strip()
            if isinstance(content, list) and content and (str(content) in whole or as_json(content) in whole):
                raise BadRow(f"{title} cannot print the list of parts in message {number + 1}")
            is_suspect = text not in whole and "tool_calls" not in message
            if is_suspect and self._ignores(conversation, number, whole, {"content": _ANSWER}):
                raise _LeftOut(f"{title} leaves out message {number + 1}, whose role is `{message['role']}`")
        if tools and whole == self._without_tools(messages):
            raise _LeftOut(f"{title} leaves out `tools`")
        return whole

    def _without_tools(self, messages: Sequence[Message]) -> str | None:
        with suppress(BadRow):  # a template for tools may need some
            return self._template.render(messages, None)
        return None

    def _ignores(self, conversation: Conversation, number: int, whole: str, change: Message) -> bool:
        """Whether the text stays the same when one message is changed. None removes a field."""
        messages = list(conversation.messages)
        messages[number] = {name: value for name, value in (messages[number] | change).items() if value is not None}
        try:
            return self._template.render(self._shaped(messages), conversation.tools) == whole
        except BadRow:
            return False

    def _check_turn(self, conversation: Conversation, turn: int, text: str, topics: set[str]) -> None:
        message = conversation.messages[turn]
        calls, said = calls_of(message), text_of(message).strip()
        if not all(call["name"] in text for call in calls):
            raise _LeftOut(f"{self._template.title} leaves out a tool call of message {turn + 1}")
        thought, closing, _ = said.partition("</think>")
        reasoning = thought.removeprefix("<think>") if closing else message.get("reasoning_content", "")
        if reasoning.strip() not in text:
            topics.add(LOST_REASONING)
        if calls and not closing and said not in text:
            topics.add(LOST_REMARK)
        if not calls and not said:
            topics.add(EMPTY_ANSWER)


def _shared_start(*texts: str) -> str:
    return commonprefix(texts)  # noqa: RUF071 (these are no paths)


def _said(role: str, text: str) -> Message:
    return {"role": role, "content": text}
