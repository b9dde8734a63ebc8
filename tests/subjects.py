"""What the promise suite needs of a kind. A new kind adds a subject here, and inherits every test in `promises`."""

from collections.abc import Callable
from dataclasses import dataclass

from batchmill.registry import kind_names
from tests.chat import subject as chat
from tests.corpus import subject as corpus
from tests.graph_qa import subject as graph_qa
from tests.image_text import subject as image_text
from tests.outside import subject as audio
from tests.region_text import subject as region_text
from tests.text import subject as text
from tests.text_pairs import subject as pairs
from tests.visual_dialog import subject as visual_dialog


@dataclass(frozen=True)
class Subject:
    write: Callable  # (folder) -> a recipe with the one split `train`, large enough for several tokenize shards
    edit: Callable  # (folder): change the text of one sample in the middle
    insert: Callable  # (folder): add one sample near the start
    spoil: Callable  # (folder) -> the file, and the line or other number, of the one sample that it makes bad
    augment: str  # an [augment] table unlike the defaults; empty if the kind draws nothing
    untouched_by_edit: tuple[str, ...]  # steps
    sample_of: Callable  # (batch, index) -> that sample's values, whatever else is in the batch
    inexact: tuple[str, ...] = ()  # augmented keys that differ by device, within a tolerance that the kind tests
    sharded_step: str = "tokenize"  # it has several shards, of which an edit redoes one or two


# By kind, with a word after it where a kind has several.
SUBJECTS = {
    "text": Subject(text.write_words, text.edit, text.insert, text.spoil, "", (), text.sample_of),
    "text masked": Subject(
        text.write_masked, text.edit, text.insert, text.spoil, "[augment]\nwhole_word = true\n", (), text.sample_of
    ),
    "corpus": Subject(corpus.write, corpus.edit, corpus.insert, corpus.spoil, "", (), corpus.sample_of),
    "text_pairs": Subject(pairs.write, pairs.edit, pairs.insert, pairs.spoil, "", (), pairs.sample_of),
    "text_pairs embedding": Subject(
        pairs.write_embedding, pairs.edit, pairs.insert, pairs.spoil, "", (), pairs.sample_of
    ),
    "chat": Subject(chat.write, chat.edit, chat.insert, chat.spoil, "", (), chat.sample_of),
    "graph_qa": Subject(
        graph_qa.write,
        graph_qa.edit,
        graph_qa.insert,
        graph_qa.spoil,
        "[augment]\nmask_prob = 0.4\n",
        ("adjacency",),
        graph_qa.sample_of,
    ),
    "region_text": Subject(
        region_text.write,
        region_text.edit,
        region_text.insert,
        region_text.spoil,
        "[augment]\ntextb_sample_mode = 2\n",
        ("features",),
        region_text.sample_of,
    ),
    "visual_dialog": Subject(
        visual_dialog.write,
        visual_dialog.edit,
        visual_dialog.insert,
        visual_dialog.spoil,
        "",
        ("features",),
        visual_dialog.sample_of,
    ),
    "image_text": Subject(
        image_text.write,
        image_text.edit,
        image_text.insert,
        image_text.spoil,
        "[augment]\nflip_prob = 1\n",
        ("features",),
        image_text.sample_of,
        ("image",),
    ),
}
if "audio" in kind_names():  # tests/outside installs it
    SUBJECTS["audio"] = Subject(
        audio.write,
        audio.edit,
        audio.insert,
        audio.spoil,
        "[augment]\nmax_gain = 0.9\n",
        (),
        audio.sample_of,
        sharded_step="features",
    )
