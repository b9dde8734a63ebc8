"""What NLTK's sentence splitter knows, as plain JSON, so that it can be keyed and kept in a cache."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from batchmill.errors import InputError

PunktData = Mapping[str, Any]  # with the keys of `UNTRAINED`

ABBREVIATIONS = (
    *("mr", "mrs", "ms", "dr", "prof", "st", "jr", "sr", "gen", "gov", "sen", "rep", "lt", "col"),
    *("inc", "corp", "co", "ltd", "vs", "u.s", "u.k", "u.n", "a.m", "p.m"),
    *("jan", "feb", "aug", "sept", "oct", "nov", "dec"),
)
# For the tokenizer `words`, which needs no data from NLTK.
UNTRAINED: PunktData = {"abbreviations": sorted(ABBREVIATIONS), "collocations": [], "starters": [], "cases": {}}


def installed() -> PunktData:
    """NLTK's English model. It is never downloaded."""
    import nltk
    from nltk.tokenize.punkt import load_punkt_params

    try:
        parameters = load_punkt_params(nltk.data.find("tokenizers/punkt_tab/english/"))
    except (LookupError, OSError, ValueError):
        raise InputError(
            "the tokenizer `nltk` needs NLTK's punkt_tab data. Run `python -m nltk.downloader punkt_tab`, "
            'or set `tokenizer = "words"`, which needs no data.'
        ) from None
    return {
        "abbreviations": sorted(parameters.abbrev_types),
        "collocations": sorted(map(list, parameters.collocations)),
        "starters": sorted(parameters.sent_starters),
        "cases": dict(sorted(parameters.ortho_context.items())),
    }


def sentence_splitter(data: PunktData) -> Any:
    from nltk.tokenize.punkt import PunktParameters, PunktSentenceTokenizer

    parameters = PunktParameters()
    parameters.abbrev_types = set(data["abbreviations"])
    parameters.collocations = set(map(tuple, data["collocations"]))
    parameters.sent_starters = set(data["starters"])
    parameters.ortho_context = defaultdict(int, data["cases"])
    return PunktSentenceTokenizer(parameters)
