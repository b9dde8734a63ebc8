"""A frame says how a row's tokens are cut, padded, and wrapped in special tokens. `framing` applies it.

There is one for a word tokenizer, and one for a Hugging Face ("hub") tokenizer, which a plan knows by its `Traits`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from batchmill.errors import InputError
from batchmill.kinds.text.recipe import Masking, TextRecipe
from batchmill.recipe.lengths import MAX_LENGTH
from batchmill.tokenizing.traits import UNLIMITED, Slot, Traits


@dataclass(frozen=True)
class WordFrame:
    longest: Sequence[int | None]  # for each input, without <start> and <eos>
    shortest: Sequence[int]
    wraps: bool
    char_inputs: Sequence[int]
    word_length: int | None

    @classmethod
    def of(cls, recipe: TextRecipe) -> WordFrame:
        names = list(recipe.inputs)
        min_length = 0 if recipe.task == "tagging" else recipe.min_length
        longest, shortest = [], []
        for name in names:
            fixed = _for_input(recipe.fixed_length, name)
            longest.append(fixed or _for_input(recipe.max_length, name))
            shortest.append(max(fixed or 0, min_length))
        char_inputs = [names.index(name) for name in recipe.char_inputs]
        return cls(longest, shortest, recipe.wraps, char_inputs, recipe.word_length)


def _for_input(lengths: int | Mapping[str, int] | None, name: str) -> int | None:
    return lengths.get(name) if isinstance(lengths, Mapping) else lengths


@dataclass(frozen=True)
class HubFrame:
    template: Sequence[Slot]
    max_length: int | None
    fixed: bool  # every batch is `max_length` wide
    cut_left: bool
    gives_types: bool
    objective: str | None
    pack: bool

    @classmethod
    def of(cls, recipe: TextRecipe, traits: Traits) -> HubFrame:
        max_length = recipe.fixed_length or recipe.max_length or traits.model_max_length
        assert not isinstance(max_length, dict)
        default_objective = "causal" if traits.mask_id is None else "masked"
        return cls(
            template=traits.templates[len(recipe.inputs) - 1],
            max_length=max_length,
            fixed=bool(recipe.fixed_length or recipe.pack),
            cut_left=traits.cut_left,
            gives_types=traits.gives_types and not recipe.pack,
            objective=(recipe.objective or default_objective) if recipe.task == "lm" else None,
            pack=recipe.pack,
        )

    @property
    def specials(self) -> int:
        """The number of special tokens in a row."""
        return sum(1 for slot in self.template if slot.input is None)

    @property
    def opening_id(self) -> int | None:
        """The special token that stands first in every row, if any does."""
        return self.template[0].token_id

    @property
    def closing_id(self) -> int | None:
        return self.template[-1].token_id

    @property
    def room(self) -> int:
        """Tokens left for the texts."""
        return self.max_length - self.specials if self.max_length else UNLIMITED


def check_fit(recipe: TextRecipe, traits: Traits) -> None:
    """Refuse a recipe that asks for what its tokenizer cannot do."""
    frame = HubFrame.of(recipe, traits)
    if frame.room < len(recipe.inputs):
        least = frame.specials + len(recipe.inputs)
        raise InputError(f"`max_length` or `fixed_length` should be at least {least}, as it counts special tokens")
    if recipe.stride is not None and not frame.max_length:
        raise InputError("`stride` needs `max_length`, the length of a window, since `tokenizer` has no limit")
    if recipe.stride is not None and recipe.stride >= frame.room:
        raise InputError(
            f"`stride` is the overlap of two windows, and should be less than the {frame.room} tokens of text "
            "that a window holds. Lower it, or raise `max_length`."
        )
    if recipe.may_lack_answer and frame.template[0].input == recipe.passage_input:
        key = "unanswerable" if recipe.unanswerable else "stride"
        raise InputError(
            f"with `{key}`, a missing answer points at the first token, and `tokenizer` puts no special token "
            "before the passage. List the question first in `inputs`."
        )
    if traits.padding_id is None:
        raise InputError("`tokenizer` has no token to pad with. Set its `pad_token`, and save it again.")
    if frame.objective == "masked" and traits.mask_id is None:
        raise InputError('`tokenizer` has no mask token. Use another, or set `objective = "causal"`.')
    if frame.objective == "masked" and (recipe.pack or recipe.eos):
        key = "pack" if recipe.pack else "eos"
        raise InputError(f'`{key}` is for `objective = "causal"`, and this tokenizer\'s default is "masked"')
    if recipe.eos and traits.eos_id is None:
        raise InputError("`eos` needs an end token, and `tokenizer` has none. Set its `eos_token`, and save it again.")
    if frame.objective == "causal" and isinstance(recipe.augment, Masking) and recipe.augment != Masking():
        raise InputError("[augment] is for the masked objective, and `tokenizer` has no mask token")
    if recipe.pack and not 1 < (frame.max_length or 0) <= MAX_LENGTH:
        raise InputError(f"`pack` needs `max_length`, the length of a row, from 2 to {MAX_LENGTH}")
