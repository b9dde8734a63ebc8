"""A shard's id is part of its key, so changing one would rebuild users' data."""

import ast
from functools import partial

from batchmill.pipeline.keys import key_and_reads
from batchmill.pipeline.stage import Stage, shard
from tests.processes import ROOT

# Only ever add to this list.
PINNED = """
chat.save_tokenizer
chat.tokenize
batchmill.kinds.graph_qa.adjacency.adjacency_shard
batchmill.kinds.graph_qa.batch_step.batch_shard
batchmill.kinds.graph_qa.graph_file.index_graphs
batchmill.kinds.graph_qa.selection.select_shard
batchmill.kinds.graph_qa.statements.index_statements
batchmill.kinds.graph_qa.tokens.save_tokenizer
batchmill.kinds.graph_qa.tokens.tokenize_shard
corpus.tokenize
graph_qa.find_nodes
graph_qa.gather_nodes
graph_qa.ground
graph_qa.index_conceptnet
graph_qa.index_grounded
graph_qa.index_table
graph_qa.join_triples
graph_qa.lemmatize_concepts
graph_qa.link_nodes
graph_qa.name_concepts
graph_qa.score_nodes
batchmill.kinds.image_text.answers.count_answers
batchmill.kinds.image_text.answers.given_answers
batchmill.kinds.image_text.batch_step.batch_shard
batchmill.kinds.image_text.captions.index_captions
batchmill.kinds.image_text.classes.index_classes
batchmill.kinds.image_text.classes.save_classes
batchmill.kinds.image_text.features.image_shard
batchmill.kinds.image_text.karpathy.index_karpathy
batchmill.kinds.image_text.karpathy.index_nocaps
batchmill.kinds.image_text.nlvr2.index_nlvr2
batchmill.kinds.image_text.tokenizing.by_hub
batchmill.kinds.image_text.tokenizing.by_model
batchmill.kinds.image_text.tokenizing.save_hub
batchmill.kinds.image_text.tokenizing.save_model
batchmill.kinds.image_text.vqa.join_questions
batchmill.kinds.image_text.vqa.label_questions
image_text.find_labels
image_text.index_folder
image_text.index_labels
image_text.read_processor
image_text.read_headers
image_text.save_any_tokenizer
batchmill.kinds.region_text.corpus.count_offsets
batchmill.kinds.region_text.corpus.index_corpus
batchmill.kinds.region_text.features.feature_shard
batchmill.kinds.region_text.finding.find_rows
batchmill.kinds.region_text.labels.label_shard
batchmill.kinds.region_text.links.link_shard
batchmill.kinds.region_text.selection.label_sizes
batchmill.kinds.region_text.selection.select
batchmill.kinds.region_text.texts.batch_corpus
batchmill.kinds.region_text.texts.batch_labels
batchmill.kinds.region_text.texts.save_tokenizer
batchmill.kinds.region_text.texts.tokenize_shard
batchmill.kinds.region_text.wanted.list_wanted
batchmill.kinds.text.batch_step.batch_shard
batchmill.kinds.text.counting.count_shard
batchmill.kinds.text.counting.merge_shard
batchmill.kinds.text.hub.save_tokenizer
batchmill.kinds.text.lexicon.save_lexicon
batchmill.kinds.text.saved_vocab.reuse_shard
batchmill.kinds.text.tokenizing.tokenize_shard
batchmill.kinds.text.vectors.embeddings_shard
batchmill.kinds.visual_dialog.dense.join_dense
batchmill.kinds.visual_dialog.features.feature_shard
batchmill.kinds.visual_dialog.framing.frame_dialogs
batchmill.kinds.visual_dialog.framing.frame_pool
batchmill.kinds.visual_dialog.images.listed_images
batchmill.kinds.visual_dialog.images.raw_images
batchmill.kinds.visual_dialog.links.link_shard
batchmill.kinds.visual_dialog.preprocessed.read_dialogs
batchmill.kinds.visual_dialog.preprocessed.read_pool
batchmill.kinds.visual_dialog.raw_dialogs.select_dialogs
batchmill.kinds.visual_dialog.raw_file.index_file
batchmill.kinds.visual_dialog.tokenizing.number_dialogs
batchmill.kinds.visual_dialog.tokenizing.number_pools
batchmill.kinds.visual_dialog.tokenizing.save_punkt
batchmill.kinds.visual_dialog.tokenizing.tokenize_shard
batchmill.kinds.visual_dialog.vocab.count_words
batchmill.kinds.visual_dialog.vocab.given_words
batchmill.pipeline.freezing.freeze_batches
batchmill.pipeline.freezing.measure
batchmill.tabular.index.index_span
batchmill.tabular.index.index_stream
batchmill.tabular.row_kind.convert_rows
kind.join_samples
tabular.arrow
tabular.choose_duplicates
tabular.coco
tabular.confirm_pairs
tabular.conll
tabular.drop_duplicates
tabular.files
tabular.fingerprint
tabular.group
tabular.held
tabular.hold_out
tabular.json
tabular.keep
tabular.match_keys
tabular.packed_parquet
tabular.parquet
tabular.squad
tabular.tar
tabular.transform
tabular.xlsx
text_pairs.save_tokenizer
text_pairs.tokenize
visual_dialog.join_photos
visual_dialog.link_photos
visual_dialog.photo_features
""".split()  # noqa: SIM905


def shard_functions():
    """Those that take an `Output`, and otherwise only keywords."""
    for file in (ROOT / "lib").rglob("*.py"):
        for node in ast.parse(file.read_text()).body:
            takes_keywords = isinstance(node, ast.FunctionDef) and node.args.kwonlyargs
            if takes_keywords and [ast.unparse(one.annotation) for one in node.args.args] == ["Output"]:
                yield node


def test_every_shard_has_its_pinned_id():
    functions = list(shard_functions())
    assert [function.name for function in functions if not function.decorator_list] == []
    assert sorted(function.decorator_list[0].args[0].value for function in functions) == sorted(PINNED)


def key_of(function):
    return key_and_reads(Stage("any", "index", lambda _: []), partial(function, size=3))[0]


def before_the_move(out, *, size): ...


def test_a_marked_function_keeps_the_key_of_the_name_that_it_had():
    @shard(f"{__name__}.before_the_move")
    def moved(out, *, size): ...

    def unmarked(out, *, size): ...

    assert key_of(moved) == key_of(before_the_move) != key_of(unmarked)
