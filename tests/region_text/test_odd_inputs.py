"""Files as users have them: each gives the clean result, with a note where one helps."""

import json

import pytest
from transformers import AutoTokenizer

from tests.region_text import data
from tests.text.data import tsv

LAYOUTS = ["oscar", "captioning", "scene graph", "bottom-up", "lxmert"]
ID_MAP = "features/coco/imageid2idx.json"


@pytest.fixture
def notes_if_good(tmp_path, files, good):
    def build(**keys):
        cache = data.build(tmp_path, files, **keys)
        assert data.whole(cache) == good
        return data.notes(cache).replace(f"{tmp_path}/data/", "")

    return build


def test_sound_index_files_change_nothing(files, notes_if_good):
    assert notes_if_good() == ""
    files |= {ID_MAP: {"1": 0, "2": 1, "3": 2}, "labels/coco/QA_qaid2idx.json": {"101": 0, "201": 1}}
    files["corpus.lineidx"] = "0\n" * 7
    assert notes_if_good() == ""


def test_a_stale_lineidx_drops_no_row(files, notes_if_good):
    files |= {"corpus.lineidx": "0\n43\n71\n101\n", "features/coco/features.lineidx": "1\n2\n3\n"}
    assert notes_if_good() == "corpus.lineidx lists 4 rows, but all 7 of the TSV are read"


@pytest.mark.parametrize("name", [ID_MAP, "labels/coco/imageid2idx.json"])
@pytest.mark.parametrize("rows", [[2, 0, 1], [0, 1, 99], [-1, 1, 2]])
def test_a_stale_id_map_gives_no_picture_anothers_row(files, notes_if_good, name, rows):
    files[name] = dict(zip("123", rows, strict=True))
    assert f"disagrees with:\n  {name}" in notes_if_good()


@pytest.mark.parametrize("content", ["", "[1, 2]", '{"1": "x"}', '{"1": 1e99}'])
def test_an_unreadable_id_map_is_ignored(files, notes_if_good, content):
    files[ID_MAP] = content
    assert f"are ignored:\n  {ID_MAP}" in notes_if_good()


def test_ids_in_no_first_column_follow_the_map(files, notes_if_good):
    files[data.COCO] = [(f"{row[0]}.jpg", *row[1:]) for row in reversed(files[data.COCO])]
    files[ID_MAP] = {"1": 2, "2": 1, "3": 0}
    assert f"{ID_MAP}, for 3 ids" in notes_if_good()


def test_of_several_rows_the_maps_is_taken_or_else_the_last(files, notes_if_good):
    other = data.feature_row(2, values=data.boxes(9))
    files[data.COCO].insert(0, other)
    notes_if_good()
    files[data.COCO].append(other)
    files[ID_MAP] = {"1": 1, "2": 2, "3": 3}
    notes_if_good()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("cut", [5, 21, 24])
def test_a_duplicate_that_is_cut_short_is_passed_over(files, notes_if_good, layout, cut):
    rows = data.good(layout)[data.COCO]
    files |= {data.COCO: tsv(*rows, rows[1])[:-cut], ID_MAP: {"1": 0, "2": 3, "3": 2}}
    assert f"{data.COCO}, line 4, picture 2" in notes_if_good()


def test_text_saved_on_windows(files, notes_if_good):
    files["corpus.tsv"][1] = data.caption("coco_2", "A bus\rwaits.")
    for name, content in files.items():
        text = content if isinstance(content, str) else tsv(*content).replace("\n", "\n\n", 1)
        files[name] = "\ufeff" + text.replace("\n", "\r\n") + "\r\n"
    assert notes_if_good() == ""


def test_space_around_cells_empty_rows_and_no_last_newline(files, notes_if_good):
    for name in [name for name in files if name.endswith(".tsv")]:
        files[name] = tsv(("", "", ""), *([f" {cell} " for cell in row] for row in files[name])).rstrip("\n")
    assert notes_if_good() == ""


def test_a_header_in_a_keyed_file_is_a_row_that_nothing_uses(files, notes_if_good):
    files[data.COCO][:0] = [("Features of COCO",), ("image_id", "num_boxes", "features")]
    files[data.LABELS].insert(0, ("image_id", "labels"))
    assert notes_if_good() == ""


def test_a_tab_ends_a_caption(files, notes_if_good):
    files["corpus.tsv"][0] += ("the rest",)
    assert notes_if_good() == "corpus.tsv, line 1: what follows a third tab is ignored, in 1 row"


def test_unused_chunks_and_bad_unused_rows_do_not_matter(files, notes_if_good):
    files[data.COCO].insert(1, (99, 2, "not base64"))
    files[data.LABELS].append((99, "{"))
    files |= {"features/googlecc/5/features.tsv": b"\xff", "features/coco/test/features.tsv": b"\xff"}
    assert notes_if_good(split={"chunks": [0, 12]}) == ""


def test_a_bad_value_in_a_box_that_is_not_kept_does_not_matter(files, notes_if_good):
    (values := data.boxes(2))[4, 0] = float("nan")
    files[data.COCO][1] = data.feature_row(2, values=values)
    assert notes_if_good() == ""


def test_cc_in_the_yaml(files, notes_if_good):
    files["corpus.yaml"] = data.YAML.replace("_googlecc", "_cc").replace("googlecc:", "cc:") + "other_key: 1\n"
    assert notes_if_good() == ""


def test_other_names_are_chunked_unless_they_have_a_feature_file(tmp_path, files, good):
    def renamed(text):
        return text.replace("coco", "shop").replace("googlecc", "web").replace("cc_", "web_")

    files = {renamed(name): renamed(text if isinstance(text, str) else tsv(*text)) for name, text in files.items()}
    assert data.whole(data.build(tmp_path, files)) == good | {"img_id": list(map(renamed, good["img_id"]))}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_cache(tmp_path, files, good, layout):
    cache = data.build(tmp_path, data.good(layout))
    assert data.whole(cache) == good
    assert cache.digest == data.build(tmp_path, files).digest


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_picture_without_boxes_may_come_first(tmp_path, files, good, layout):
    files[data.COCO] = [data.feature_row(1, layout, data.boxes(1, 0)), *data.good(layout)[data.COCO][1:]]
    batch = data.whole(data.build(tmp_path, files))
    assert (batch["img_feat"][0], batch["input_mask"][0][20:]) == ([[0] * 8] * 4, [0] * 4)
    assert batch["img_feat"][1:3] == good["img_feat"][1:3]


def test_a_bare_list_of_tags_has_no_size(tmp_path, files, good):
    files[data.LABELS] = [(picture, json.dumps(json.loads(label)["objects"])) for picture, label in files[data.LABELS]]
    sizes = {"height": [0] * 5 + [256] * 2, "width": [0] * 5 + [512] * 2}
    assert data.whole(data.build(tmp_path, files)) == good | sizes


def test_a_picture_without_tags_has_no_text_b(tmp_path, files, good):
    files[data.LABELS][0] = data.label_row(1, "dog ball", gt_objects=[])
    files[data.LABELS][2] = data.label_row(3, "")
    cache = data.build(tmp_path, files)
    expected = data.spelled(good["input_ids"])
    expected[2] = "[CLS] [UNK] one [UNK] on a cake [SEP]"
    assert data.texts(cache) == expected
    assert data.whole(cache)["segment_ids"][2] == [0] * 20
    assert "has 1 row without tags" in data.notes(cache)


def test_a_writers_quotes_and_printed_lists_are_noted(tmp_path):
    texts = ['"one" on a "cake"', '"a dog"', '"a ""red"" ball"', "['a dog', 'a bus']", '"two', "[a dog]"]
    for _ in range(2):
        notes = data.notes(data.build(tmp_path, data.coco([(text, "dog") for text in texts]))).splitlines()
        assert len(notes) == 2
        assert "line 3: the file is read without quoting" in notes[0] and notes[0].endswith("in 2 rows")
        assert "line 4: a row has one caption" in notes[1] and notes[1].endswith("in 1 row")


def test_huge_texts_are_bad_rows(tmp_path):
    huge = "a" * (2**20 + 1)
    cache = data.build(tmp_path, data.coco([(huge, "dog"), ("one", huge), ("two", "bus")]), max_bad_rows=0.7)
    assert data.texts(cache) == ["[CLS] two [SEP] bus [SEP]"]
    assert ["the limit is 1 MiB" in cause for cause in cache.rejects["cause"]] == [True, True]


def test_tags_and_answers_keep_their_spaces_with_a_byte_level_tokenizer(tmp_path):
    tokenizer = AutoTokenizer.from_pretrained("FacebookAI/roberta-base")
    tokenizer.add_special_tokens({"cls_token": "[CLS]", "sep_token": "[SEP]", "mask_token": "[MASK]"})
    tokenizer.save_pretrained(tmp_path / "bytes")
    files = data.good() | {data.ANSWERS: [data.answer_row(101, "red", "ball"), data.answer_row(201, "no")]}
    batch = data.tensors(data.build(tmp_path, files, tokenizer="../bytes"))
    texts_b = [tokenizer.decode(batch["input_ids"][row][batch["segment_ids"][row] == 1]) for row in (1, 3)]
    assert texts_b == ["bus road tree[SEP]", "red ball[SEP]"]
