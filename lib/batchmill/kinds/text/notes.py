"""What whoever builds a text cache should hear of: keys without effect, losses, and data that looks misread."""

from collections import Counter
from collections.abc import Iterator

from batchmill.errors import counted
from batchmill.kinds.text.conf import Conf
from batchmill.kinds.text.counting import alike_labels
from batchmill.kinds.text.frames import HubFrame
from batchmill.kinds.text.hub import Traits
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
    if recipe.task == "classification" and not recipe.labels and (alike := next(alike_labels(vocab["labels"]), None)):
        yield f"{alike} are different labels; if they mean the same, spell them alike"
    if traits and traits.pad_id is None and recipe.task != "lm":
        yield f"`tokenizer` has no pad token, so id {traits.eos_id} pads; give the model that `pad_token_id`"
    if traits and traits.model_max_length and (HubFrame.of(recipe, traits).max_length or 0) > traits.model_max_length:
        yield f"rows may be longer than the {traits.model_max_length} tokens that the tokenizer's model takes"


def split_notes(recipe: TextRecipe, counts: Counter[str], samples: int, max_length: int | None) -> Iterator[str]:
    """From the summed facts of a split's tokenize and batch shards."""
    if counts["cut"] and (recipe.task == "lm" or not (recipe.max_length or recipe.fixed_length)):
        yield f"{counted(counts['cut'], 'sample')} cut to {max_length} tokens"
    if counts["lost_answers"]:
        yield f"the answer is cut, so its positions are -100, in {counted(counts['lost_answers'], 'sample')}"
    if counts["other_answer"]:
        yield f"in {counted(counts['other_answer'], 'sample')} the answer's text is not what its offsets cover"
    if counts["lost_words"]:
        yield f"the tokenizer gives no piece, and so no tag, for {counted(counts['lost_words'], 'word')}"
    if counts["empty"]:
        yield f"passed over {counted(counts['empty'], 'document')} without a token"
    if counts["blank"]:
        yield f"every input is empty in {counted(counts['blank'], 'sample')}; remove any row of totals"
    if counts["like_thousands"] and not counts["decimal"]:
        yield "targets such as 1.234 are read as decimals; if the point parts thousands, remove it"
    if recipe.pack and max_length:
        fill = counts["tokens"] / (samples * max_length)
        yield f"packed into {counted(samples, 'row')} of {max_length} tokens, {fill:.1%} full"
