"""Grounding: finding the concepts that a choice names, and those that only its question names."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from batchmill.columns.arrays import Columns, Ragged, Strings, strings
from batchmill.kinds.graph_qa.indexing import Texts
from batchmill.kinds.graph_qa.words import PRONOUNS, STOP_WORDS, VAGUE_WORDS, Words, is_stop_word, lemma_of, words_of
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Blob, Output

LEMMAS = "lemmas"  # the part that `lemmatize_concepts` writes
MENTIONS = "mentions"  # a grounding shard writes `mentions 0`, `mentions 1` and so on, one for each span
LIBRARIES = ("simplemma",)
MOST_WORDS = 4
MOST_FORMS = 3  # of the same lemmas, that one run of words may name


class Mentions(NamedTuple):
    """The concepts of one choice, by id."""

    question: set[int]
    answer: set[int]


class _Concept(NamedTuple):
    id: int
    words: Words


@shard("graph_qa.lemmatize_concepts")
def lemmatize_concepts(out: Output, *, concepts: Blob) -> None:
    """A concept that no text can name gets an empty string."""
    all_words = map(words_of, concepts.view()["name"].to_pylist())
    out.part(LEMMAS, {"lemmas": strings([_lemmas(words) if _can_be_named(words) else "" for words in all_words])})


@shard("graph_qa.ground")
def ground_shard(out: Output, *, stems: Blob, choices: Blob, concepts: Blob, lemmas: Blob) -> None:
    texts = Texts(stems.read(), choices.read())
    out.part(f"{MENTIONS} 0", ground(texts, concepts.view()["name"], lemmas.view()["lemmas"]))


def ground(texts: Texts, names: Strings, lemmas: Strings) -> Columns:
    """`names` and `lemmas` are those of all concepts. The result is that of `mention_columns`."""
    stems = [list(_runs(stem)) for stem in texts.stems["stem"]]
    choices = [list(_runs(choice)) for choice in texts.choices["text"]]
    named = _named_by({run for runs in (*stems, *choices) for run in runs}, names, lemmas)

    in_stems = [_concepts_in(runs, named, allow_stop_words=False) for runs in stems]
    in_choices = [_concepts_in(runs, named, allow_stop_words=True) for runs in choices]
    question_of_choice = np.arange(len(stems)).repeat(texts.stems["choice_count"]).tolist()
    pairs = zip(question_of_choice, in_choices, strict=True)
    return mention_columns(texts, [Mentions(in_stems[question], answer) for question, answer in pairs])


def mention_columns(texts: Texts, mentions: Sequence[Mentions]) -> Columns:
    """A row for each choice, with its texts. Its `concepts` are the question's by id, and then the answer's by id."""
    counts = texts.stems["choice_count"].astype(np.int64)
    questions = np.arange(len(counts)).repeat(counts).tolist()
    asked = [sorted(choice.question - choice.answer) for choice in mentions]
    answered = [sorted(choice.answer) for choice in mentions]
    return {
        "preface": [texts.stems["preface"][question] for question in questions],
        "stem": [texts.stems["stem"][question] for question in questions],
        "choice": texts.choices["text"],
        "concepts": Ragged.of_integers([first + second for first, second in zip(asked, answered, strict=True)]),
        "asked": np.array(list(map(len, asked)), np.int64),
        "answered": np.array(list(map(len, answered)), np.int64),
    }


def _lemmas(words: Words) -> str:
    return " ".join(map(lemma_of, words))


def _can_be_named(words: Words) -> bool:
    if not 0 < len(words) <= MOST_WORDS or words[0] in PRONOUNS or words[-1] in PRONOUNS:
        return False
    return any(word[0].isalnum() and not is_stop_word(word) for word in words)


def _runs(text: str) -> Iterator[Words]:
    words = words_of(text)
    for length in range(1, MOST_WORDS + 1):
        for start in range(len(words) - length + 1):
            yield words[start : start + length]


def _named_by(runs: Iterable[Words], names: Strings, lemmas: Strings) -> dict[Words, list[_Concept]]:
    """The concepts of each run that names any. One pass over the concepts serves all runs."""
    lemmas_of_run = {run: _lemmas(run) for run in runs}
    is_wanted = pc.is_in(lemmas, strings(list(lemmas_of_run.values())))
    ids = np.flatnonzero(is_wanted.to_numpy(zero_copy_only=False))
    forms: dict[str, list[_Concept]] = {}
    for concept, name, key in zip(ids.tolist(), names.take(ids).to_pylist(), lemmas.take(ids).to_pylist(), strict=True):
        forms.setdefault(key, []).append(_Concept(concept, words_of(name)))
    return {run: _best_forms(run, forms[key]) for run, key in lemmas_of_run.items() if key in forms}


def _best_forms(run: Words, forms: Sequence[_Concept]) -> list[_Concept]:
    """The concept that is spelled as the run is, and its base form. Without a base form, the shortest stand in."""
    base_words = tuple(map(lemma_of, run))
    base = [form for form in forms if form.words == base_words]
    shortest = sorted(forms, key=lambda form: len("".join(form.words)))[:MOST_FORMS]
    return [form for form in forms if form.words == run] + (base or shortest)


def _concepts_in(runs: Iterable[Words], named: dict[Words, list[_Concept]], allow_stop_words: bool) -> set[int]:
    """Vague concepts count only in a text that names no other."""
    found = [concept for run in runs for concept in named.get(run, ())]
    telling = [concept for concept in found if not all(map(_says_little, concept.words))]
    return {concept.id for concept in telling or found if allow_stop_words or STOP_WORDS.isdisjoint(concept.words)}


def _says_little(word: str) -> bool:
    return is_stop_word(word) or word in VAGUE_WORDS or lemma_of(word) in VAGUE_WORDS
