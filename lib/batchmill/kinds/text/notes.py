"""What whoever builds a text cache should hear of: keys without effect, losses, and data that looks misread."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Set

from batchmill.errors import counted, quoted
from batchmill.kind.notes import label_set_notes
from batchmill.kinds.text.conf import Conf
from batchmill.kinds.text.counting import SPECIALS
from batchmill.kinds.text.frames import HubFrame
from batchmill.kinds.text.hub import Traits
from batchmill.kinds.text.labels import HIDDEN, WHOLE_NUMBER, alike_labels, plain_spelling, stray_labels
from batchmill.kinds.text.recipe import TextRecipe
from batchmill.pipeline.stage import Facts


def recipe_notes(recipe: TextRecipe, conf: Conf | None, traits: Traits | None, vocab: Facts) -> Iterator[str]:
    yield from conf.notes if conf else ()
    if recipe.stopwords and not recipe.drops_stopwords:
        yield "`stopwords` is ignored with tagging, mrc, `features` or `bpe`, which need every token"
    if "found" in vocab:
        yield f"`embeddings` has vectors for {vocab['found']:,} of {counted(vocab['sought'], 'vocabulary word')}"
        if conf and conf.word_width not in (None, vocab["width"]):
            yield f"the conf's `word.dim` is {conf.word_width}, but the vectors have {vocab['width']} numbers"
    if traits and traits.has_encoder and recipe.task == "lm":
        yield (
            "`tokenizer` is for an encoder-decoder model such as T5, whose encoder would be given the very text "
            "that its decoder predicts, so `lm` would teach it only to copy"
        )
    if traits and traits.pad_id is None and recipe.task != "lm":
        yield f"`tokenizer` has no pad token, so id {traits.eos_id} pads; give the model that `pad_token_id`"
    if traits and traits.model_max_length and (HubFrame.of(recipe, traits).max_length or 0) > traits.model_max_length:
        yield f"rows may be longer than the {traits.model_max_length} tokens that the tokenizer's model takes"


def label_notes(recipe: TextRecipe, labels: Sequence[str], respelled: Mapping[str, str]) -> Iterator[str]:
    """On labels that were found in the data. Whoever lists them, or reuses a vocabulary, has chosen."""
    if recipe.labels or recipe.vocab:
        return
    classes = _classes(recipe, labels)
    if recipe.task == "classification" and (alike := next(alike_labels(labels), None)):
        yield f"{alike} are different labels; if they mean the same, spell them alike"
    if recipe.task == "classification" and (strays := stray_labels(labels)):
        yield f"{quoted(strays[0])} is a class; if it means that a row has no label, name it in `unlabelled`"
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


def train_notes(recipe: TextRecipe, labels: Sequence[str], in_train: Set[int], samples: int) -> Iterator[str]:
    """On a label set that looks wrong. `in_train` has the ids that occur there."""
    classes = _classes(recipe, labels)
    present = [label for number, label in classes.items() if number in in_train]
    lacking = [label for number, label in classes.items() if number not in in_train]
    yield from label_set_notes(present, lacking, samples if recipe.task == "classification" else None)


def _classes(recipe: TextRecipe, labels: Sequence[str]) -> dict[int, str]:
    """By id, without the tags that only a CRF uses."""
    framing = SPECIALS[:3] if recipe.task == "tagging" and not recipe.from_hub else ()
    return {number: label for number, label in enumerate(labels) if label not in framing}


def split_notes(
    recipe: TextRecipe, counts: Counter[str], samples: int, max_length: int | None, only_minus_one: bool
) -> Iterator[str]:
    """From the summed facts of a split's tokenize and batch shards."""
    if counts["unlabelled"]:
        why = "; -1 is its only value, and is a class only if `labels` lists it" if only_minus_one else ""
        yield f"a label is missing, and so is -100, in {counted(counts['unlabelled'], 'sample')}{why}"
    if only_minus_one and recipe.task == "regression":
        yield "every target is -1, as where the true ones are withheld; a loss on this split would mean nothing"
    if samples > 1 and counts["one_word"] >= 0.9 * samples:
        yield (
            f"{counts['one_word']:,} of {samples:,} sentences have one word; a row should hold a whole sentence, "
            "and CoNLL files, which have a word a line, are not read"
        )
    if counts["unspaced"]:
        yield (
            f"text without spaces, such as Chinese, stays one long token in {counted(counts['unspaced'], 'sample')}; "
            'set `tokenizer` to "jieba" or to a Hugging Face tokenizer'
        )
    if counts["opened_twice"]:
        yield (
            f"the text starts with the BOS token that the tokenizer adds too, so there are two, in "
            f"{counted(counts['opened_twice'], 'sample')}; remove it from the text"
        )
    if counts["closed_twice"]:
        yield (
            f"the text ends with the end token that the tokenizer adds too, so there are two, in "
            f"{counted(counts['closed_twice'], 'sample')}; remove it from the text"
        )
    if counts["unended"]:
        yield (
            f"there is no end token (EOS) after {counted(counts['unended'], 'document')}, "
            "so a model cannot learn to stop there; `eos = true` adds it"
        )
    if counts["cut"] and (recipe.task == "lm" or not (recipe.max_length or recipe.fixed_length)):
        yield f"{counted(counts['cut'], 'sample')} cut to {max_length} tokens"
    if counts["lost_answers"]:
        yield f"the answer is cut, so its positions are -100, in {counted(counts['lost_answers'], 'sample')}"
    if counts["other_answer"]:
        yield f"in {counted(counts['other_answer'], 'sample')} the answer's text is not what its offsets cover"
    if counts["lost_words"]:
        yield f"the unknown token stands in for {counted(counts['lost_words'], 'word')} that gave no piece"
    if counts["empty"]:
        yield f"passed over {counted(counts['empty'], 'document')} without a token"
    if counts["blank"]:
        yield f"every input is empty in {counted(counts['blank'], 'sample')}; remove any row of totals"
    if counts["like_thousands"] and not counts["decimal"]:
        yield "targets such as 1.234 are read as decimals; if the point parts thousands, remove it"
    if recipe.pack and max_length:
        fill = counts["tokens"] / (samples * max_length)
        yield f"packed into {counted(samples, 'row')} of {max_length} tokens, {fill:.1%} full"
