"""The keys of a chat recipe, and the names that they give to a table's columns."""

import datetime
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, JsonValue, ValidationInfo, field_validator, model_validator

from batchmill.errors import quoted, suggest
from batchmill.recipe.file_keys import input_path
from batchmill.recipe.lengths import MAX_LENGTH
from batchmill.tabular.options import TableRecipe
from batchmill.tokenizing.hub_tokenizer import TokenizerName

Task = Literal["sft", "preference"]
TrainOn = Literal["assistant", "last", "all"]
TooLong = Literal["cut", "drop", "error"]

TODAY = "today"  # the option that sets the date which a template prints
PREFIXES = {"sft": ("",), "preference": ("chosen_", "rejected_")}  # of a task's batch keys and stored columns

_FORMS: dict[str, tuple[tuple[str, ...], ...]] = {
    "sft": (("messages",), ("conversations",), ("prompt", "completion"), ("instruction", "output")),
    "preference": (("chosen", "rejected"),),
}
_BESIDE_FORMS = {
    "sft": ("input", "history", "system", "tools"),
    "preference": ("prompt", "conversations", "instruction", "input", "history", "system", "tools"),
}
_OWN_VARIABLES = ("messages", "tools", "add_generation_prompt")


def _file_or_name(value: object, info: ValidationInfo) -> object:
    path = input_path(value, info)
    is_name = str(value).isidentifier() and not (info.context and path.is_file())
    return value if is_name else path


class ChatRecipe(TableRecipe):
    task: Task = Field("sft", description="`preference` gives a chosen and a rejected answer.")
    tokenizer: TokenizerName = Field(description="A Hugging Face name or a folder.")
    inputs: dict[str, str] = Field({}, description='Your names for the columns, as in `{ prompt = "question" }`.')
    chat_template: Annotated[str | Path, BeforeValidator(_file_or_name)] | None = Field(
        None, description="A Jinja file, or one of the tokenizer's named templates."
    )
    template_options: dict[str, JsonValue] = Field({}, description="Passed to the template.")
    train_on: TrainOn = Field("assistant", description="Every assistant turn, the last one, or all tokens.")
    max_length: int | None = Field(None, ge=2, le=MAX_LENGTH, description="By default the tokenizer's own limit.")
    too_long: TooLong = Field("cut", description="What becomes of a longer sample.")
    pack: bool = Field(False, description="Fill rows of `max_length` tokens with whole samples.")

    @field_validator("inputs", mode="before")
    @classmethod
    def _one_name_is_the_messages(cls, value: object) -> object:
        return {"messages": value} if isinstance(value, str) else value

    @field_validator("template_options", mode="before")
    @classmethod
    def _check_options(cls, options: Any) -> Any:
        if not isinstance(options, dict):
            return options
        for name in _OWN_VARIABLES:
            if name in options:
                raise ValueError(f"has `{name}`, which batchmill sets for each row; remove it")
        if TODAY not in options:
            return options
        try:
            return options | {TODAY: datetime.date.fromisoformat(str(options[TODAY])).isoformat()}
        except ValueError:
            raise ValueError(f'has {quoted(options[TODAY])} as `{TODAY}`; write a date such as "2025-01-31"') from None

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        known = [*chain.from_iterable(_FORMS[self.task]), *_BESIDE_FORMS[self.task]]
        for name in self.inputs:
            if name not in known:
                raise ValueError(f"`inputs` has `{name}`, which `{self.task}` does not read; {suggest(name, known)}")
        if self.task == "preference" and (self.pack or self.train_on != "assistant"):
            key = "pack" if self.pack else "train_on"
            raise ValueError(f"`{key}` does not apply to the task `preference`; remove it")
        if self.pack and self.max_length is None:
            raise ValueError("`pack` needs `max_length`, the length of a row")
        if self.pack and (self.carry or any(split.carry for split in self.splits.values())):
            raise ValueError("`carry` does not go with `pack`, since a packed row holds several samples")
        return self

    def forms(self) -> list[tuple[str, ...]]:
        """Those that `inputs` names, or else all of the task."""
        named = [form for form in _FORMS[self.task] if not self.inputs.keys().isdisjoint(form)]
        return named or list(_FORMS[self.task])

    def column_names(self) -> dict[str, str]:
        """The table's name for each column that is read. A column that `inputs` names has only that meaning."""
        usual = [*chain.from_iterable(self.forms()), *_BESIDE_FORMS[self.task]]
        return {name: name for name in usual if name not in self.inputs.values()} | self.inputs
