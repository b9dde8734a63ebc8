"""The build's notes: keys without effect, losses, and data that looks misread."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass

from batchmill.errors import counted, quoted
from batchmill.kind.notes import label_set_notes
from batchmill.kinds.text.batching import BatchCounts
from batchmill.kinds.text.column_reading import ColumnReading
from batchmill.kinds.text.conf import Conf
from batchmill.kinds.text.frames import HubFrame
from batchmill.kinds.text.outcome import TokenizeFacts
from batchmill.kinds.text.recipe import TextRecipe
from batchmill.kinds.text.tables import SPECIALS, UNK
from batchmill.kinds.text.vocab import EmbeddingFacts, VocabFacts, numeric_value
from batchmill.recipe.settings import TRAIN
from batchmill.tabular.cells import name_key
from batchmill.tabular.spellings import HIDDEN, WHOLE_NUMBER, plain_spelling
from batchmill.tokenizing.traits import Traits

_WRITTEN_FOR_MISSING = ("na", "n/a", "#n/a", "<na>", "nan", "null", "\\n")
_BETWEEN_LABELS = re.compile(r"[\s,;|/+]+")
_ALIKE_LABELS_SHOWN = 3
_CONLL_SHARE = 0.9  # of sentences with one word, from which a file seems to have a word a line


@dataclass(frozen=True)
class SplitFindings:
    """Summed over a split's shards."""

    samples: int
    tokenized: TokenizeFacts
    batched: BatchCounts
    classes: Set[int]  # the ids of the labels that occur


@dataclass(frozen=True)
class Findings:
    """What a build has learned by its end."""

    conf: Conf | None
    reading: ColumnReading
    traits: Traits | None
    vocab: VocabFacts | None
    vectors: EmbeddingFacts | None
    splits: Mapping[str, SplitFindings]


def build_notes(recipe: TextRecipe, found: Findings) -> Iterator[str]:
    for split, reason in found.reading.splits_without_targets().items():
        yield f"split `{split}` has no targets: {reason}"
    yield from _recipe_notes(recipe, found.conf, found.vectors)
    if found.traits:
        yield from _hub_notes(recipe, found.traits)
    yield from found.reading.notes()
    if recipe.has_labels and found.vocab:
        labels = found.vocab.labels or []
        yield from _label_notes(recipe, labels, found.vocab.respelled or {})
        if TRAIN in found.splits:
            yield from _train_notes(recipe, labels, found.splits[TRAIN])
    max_length = HubFrame.of(recipe, found.traits).max_length if found.traits else None
    for split, of_split in found.splits.items():
        only_minus_one = any(found.reading.is_hidden(split, column) for column in recipe.targets)
        for note in _split_notes(recipe, of_split, max_length, only_minus_one):
            yield f"split `{split}`: {note}"


def _recipe_notes(recipe: TextRecipe, conf: Conf | None, vectors: EmbeddingFacts | None) -> Iterator[str]:
    if conf:
        yield from conf.notes
    if recipe.stopwords and not recipe.drops_stopwords:
        yield "`stopwords` is ignored with tagging, mrc, `features` or `bpe`, which need every token"
    if vectors:
        yield f"`embeddings` has vectors for {vectors.found:,} of {counted(vectors.sought, 'vocabulary word')}"
        if conf and conf.word_width not in (None, vectors.width):
            yield f"the conf's `word.dim` is {conf.word_width}, but the vectors have {vectors.width} numbers"


def _hub_notes(recipe: TextRecipe, traits: Traits) -> Iterator[str]:
    if traits.has_encoder and recipe.task == "lm":
        yield (
            "`tokenizer` is for an encoder-decoder model such as T5, whose encoder would be given the very text "
            "that its decoder predicts, so `lm` would teach it only to copy"
        )
    if traits.pad_id is None and recipe.task != "lm":
        yield f"`tokenizer` has no pad token, so id {traits.eos_id} pads; give the model that `pad_token_id`"
    if traits.model_max_length and (HubFrame.of(recipe, traits).max_length or 0) > traits.model_max_length:
        yield f"rows may be longer than the {traits.model_max_length} tokens that the tokenizer's model takes"


def _label_notes(recipe: TextRecipe, labels: Sequence[str], respelled: Mapping[str, str]) -> Iterator[str]:
    """On labels that were found in the data. Whoever lists them, or reuses a vocabulary, has chosen."""
    if recipe.listed_labels or recipe.vocab:
        return
    classes = _classes(recipe, labels)
    if recipe.task != "tagging" and (alike := _alike_labels(labels)):
        shown = " and ".join(map(quoted, alike[:_ALIKE_LABELS_SHOWN]))
        yield f"{shown} are different labels; if they mean the same, spell them alike"
    if recipe.task != "tagging" and (strays := _stray_labels(labels)):
        yield f"{quoted(strays[0])} is a class; if it means that a row has no label, name it in `unlabelled`"
    if recipe.task == "multi_label" and (joined := _joined_label(labels)):
        yield f"{quoted(joined)} is one label, though its parts are labels too; if it is several, set `label_separator`"
    if respelled:
        spelling, label = next(iter(respelled.items()))
        yield f"{quoted(spelling)} is read as the label {quoted(label)}; to keep them apart, list both in `labels`"
    values = {number: plain_spelling(label) for number, label in classes.items()}
    if HIDDEN in values.values():
        yield "-1 is a class; if it means that a row has no label, set `unlabelled = [-1]`"
    moved = [number for number, value in values.items() if value != str(number)]
    if moved and all(map(WHOLE_NUMBER.fullmatch, values.values())):
        yield (
            f"the labels are whole numbers, and are renumbered: {classes[moved[0]]} has the id {moved[0]}; "
            "`cache.decode` gives a label back, and `labels` sets the order"
        )


def _train_notes(recipe: TextRecipe, labels: Sequence[str], train: SplitFindings) -> Iterator[str]:
    """On a label set that looks wrong."""
    classes = _classes(recipe, labels)
    present = [label for number, label in classes.items() if number in train.classes]
    lacking = [label for number, label in classes.items() if number not in train.classes]
    yield from label_set_notes(present, lacking, train.samples if recipe.task == "classification" else None)


def _classes(recipe: TextRecipe, labels: Sequence[str]) -> dict[int, str]:
    """By id, without the tags that only a CRF uses."""
    crf_tags = SPECIALS[:UNK] if recipe.has_crf_labels else ()
    return {number: label for number, label in enumerate(labels) if label not in crf_tags}


def _alike_labels(labels: Sequence[str]) -> list[str]:
    """The first group of labels that differ only in letter case, spacing, width or the spelling of a number."""
    groups = defaultdict(list)
    for label in labels:
        value = numeric_value(label)
        groups[name_key(unicodedata.normalize("NFKC", label)) if value is None else value].append(label)
    return next((group for group in groups.values() if len(group) > 1), [])


def _joined_label(labels: Sequence[str]) -> str | None:
    """The first label that is made of others, as "war drama" is beside "war" and "drama"."""
    known = set(labels)
    for label in labels:
        parts = _BETWEEN_LABELS.split(label)
        if len(parts) > 1 and known.issuperset(parts):
            return label
    return None


def _stray_labels(labels: Sequence[str]) -> list[str]:
    """Those that tools write for a missing value, or else the few that are no number among numbers."""
    missing = [label for label in labels if label.lower() in _WRITTEN_FOR_MISSING]
    no_numbers = [label for label in labels if numeric_value(label) is None]
    return missing or (no_numbers if 2 * len(no_numbers) < len(labels) else [])


def _split_notes(
    recipe: TextRecipe, split: SplitFindings, max_length: int | None, only_minus_one: bool
) -> Iterator[str]:
    samples, tokenized, batched = split.samples, split.tokenized, split.batched
    if tokenized.unlabelled:
        why = "; -1 is its only value, and is a class only if `labels` lists it" if only_minus_one else ""
        yield f"a label is missing, and so is -100, in {counted(tokenized.unlabelled, 'sample')}{why}"
    if tokenized.empty_sets:
        yield f"there is no label, so the target is all zeros, in {counted(tokenized.empty_sets, 'sample')}"
    if only_minus_one and recipe.task == "regression":
        yield "every target is -1, as where the true ones are withheld; a loss on this split would mean nothing"
    if samples > 1 and tokenized.one_word >= _CONLL_SHARE * samples:
        yield (
            f"{tokenized.one_word:,} of {samples:,} sentences have one word; a row should hold a whole sentence, "
            'so set `format = "conll"` for a CoNLL file, which has a word a line'
        )
    if tokenized.unspaced:
        yield (
            f"text without spaces, such as Chinese, stays one long token in {counted(tokenized.unspaced, 'sample')}; "
            'set `tokenizer` to "jieba" or to a Hugging Face tokenizer'
        )
    if tokenized.opened_twice:
        yield (
            f"the text starts with the BOS token that the tokenizer adds too, so there are two, in "
            f"{counted(tokenized.opened_twice, 'sample')}; remove it from the text"
        )
    if tokenized.closed_twice:
        yield (
            f"the text ends with the end token that the tokenizer adds too, so there are two, in "
            f"{counted(tokenized.closed_twice, 'sample')}; remove it from the text"
        )
    if tokenized.unended:
        yield (
            f"there is no end token (EOS) after {counted(tokenized.unended, 'document')}, "
            "so a model cannot learn to stop there; `eos = true` adds it"
        )
    if batched.cut and (recipe.task == "lm" or not (recipe.max_length or recipe.fixed_length)):
        yield f"{counted(batched.cut, 'sample')} cut to {max_length} tokens"
    if batched.lost_answers and recipe.stride is not None:
        yield f"no window holds the whole answer to {counted(batched.lost_answers, 'question')}; raise `stride`"
    elif batched.lost_answers:
        yield f"the answer is cut, so its positions are -100, in {counted(batched.lost_answers, 'sample')}"
    if tokenized.other_answer:
        yield f"in {counted(tokenized.other_answer, 'sample')} the answer's text is not what its offsets cover"
    if tokenized.unanswered:
        yield f"there is no answer to {counted(tokenized.unanswered, 'question')}"
    if tokenized.lost_words:
        yield f"the unknown token stands in for {counted(tokenized.lost_words, 'word')} that gave no piece"
    if tokenized.empty:
        yield f"passed over {counted(tokenized.empty, 'document')} without a token"
    if tokenized.blank:
        yield f"every input is empty in {counted(tokenized.blank, 'sample')}; remove any row of totals"
    if tokenized.like_thousands and not tokenized.decimal:
        yield "targets such as 1.234 are read as decimals; if the point parts thousands, remove it"
    if recipe.pack and max_length:
        fill = batched.tokens / (samples * max_length)
        yield f"packed into {counted(samples, 'row')} of {max_length} tokens, {fill:.1%} full"
