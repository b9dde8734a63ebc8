"""How a recipe cuts, pads and wraps its inputs: the settings of the batch step."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from batchmill.errors import InputError
from batchmill.kinds.text.counting import LABELS
from batchmill.kinds.text.hub import Slot, Traits
from batchmill.kinds.text.recipe import PASSAGE, Masking, TextRecipe
from batchmill.kinds.text.values import MAX_LENGTH


def vocabulary_names(recipe: TextRecipe) -> dict[str, str]:
    """From the positional names of `Tokenized` to those that users see."""
    names = {} if recipe.from_hub else {"word": recipe.unit}
    if recipe.char_inputs:
        names["char"] = "char"
    names |= {f"feature {number}": name for number, name in enumerate(recipe.features)}
    return names | ({LABELS: LABELS} if recipe.has_labels else {})


@dataclass(frozen=True)
class WordFrame:
    longest: Sequence[int | None]  # for each input, without start and end
    shortest: Sequence[int]
    wraps: bool
    char_inputs: Sequence[int]
    word_length: int | None

    @classmethod
    def of(cls, recipe: TextRecipe) -> WordFrame:
        fixed = [_for_input(recipe.fixed_length, name) for name in recipe.inputs]
        least = 0 if recipe.task == "tagging" else recipe.min_length
        return cls(
            longest=[
                size or _for_input(recipe.max_length, name) for name, size in zip(recipe.inputs, fixed, strict=True)
            ],
            shortest=[max(size or 0, least) for size in fixed],
            wraps=recipe.wraps,
            char_inputs=list(map(list(recipe.inputs).index, recipe.char_inputs)),
            word_length=recipe.word_length,
        )


def _for_input(lengths: int | Mapping[str, int] | None, name: str) -> int | None:
    return lengths.get(name) if isinstance(lengths, Mapping) else lengths


@dataclass(frozen=True)
class HubFrame:
    """How one recipe frames this tokenizer's ids."""

    template: Sequence[Slot]
    max_length: int | None
    fixed: bool
    cut_left: bool
    gives_types: bool
    objective: str | None
    pack: bool

    @classmethod
    def of(cls, recipe: TextRecipe, traits: Traits) -> HubFrame:
        length = recipe.fixed_length or recipe.max_length or traits.model_max_length
        assert not isinstance(length, dict)
        default = "causal" if traits.mask_id is None else "masked"
        objective = (recipe.objective or default) if recipe.task == "lm" else None
        return cls(
            template=traits.templates[len(recipe.inputs) - 1],
            max_length=length,
            fixed=bool(recipe.fixed_length or recipe.pack),
            cut_left=traits.cut_left,
            gives_types=traits.gives_types and not recipe.pack,
            objective=objective,
            pack=recipe.pack,
        )

    @property
    def specials(self) -> int:
        return sum(piece[0] is None for piece in self.template)

    @property
    def opening_id(self) -> int | None:
        """The special token that stands first in every row, if any does."""
        token_id: int | None = self.template[0][1]
        return token_id

    @property
    def closing_id(self) -> int | None:
        token_id: int | None = self.template[-1][1]
        return token_id

    @property
    def room(self) -> int:
        """Tokens left for the texts."""
        return self.max_length - self.specials if self.max_length else 2**31


def check_fit(recipe: TextRecipe, traits: Traits) -> None:
    frame = HubFrame.of(recipe, traits)
    if frame.room < len(recipe.inputs):
        least = frame.specials + len(recipe.inputs)
        raise InputError(f"`max_length` or `fixed_length` should be at least {least}, as it counts special tokens")
    if traits.pad_id is None and traits.eos_id is None:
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


@dataclass(frozen=True)
class Framing:
    task: str
    passage: int | None
    names: Mapping[str, str]  # of the vocabularies
    frame: WordFrame | HubFrame

    @classmethod
    def of(cls, recipe: TextRecipe, traits: Traits | None) -> Framing:
        passage = list(recipe.inputs).index(PASSAGE) if recipe.task == "mrc" else None
        frame = HubFrame.of(recipe, traits) if traits else WordFrame.of(recipe)
        return cls(recipe.task, passage, vocabulary_names(recipe), frame)
