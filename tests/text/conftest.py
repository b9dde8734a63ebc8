import pytest

from tests.text.data import nltk_data


@pytest.fixture
def no_nltk_data(monkeypatch):
    import nltk

    monkeypatch.setattr(nltk.data, "path", [])
    nltk.tokenize._get_punkt_tokenizer.cache_clear()
    yield nltk.data.path
    nltk.tokenize._get_punkt_tokenizer.cache_clear()


@pytest.fixture
def with_nltk_data(no_nltk_data, tmp_path):
    no_nltk_data.append(str(nltk_data(tmp_path / "nltk_data")))


@pytest.fixture
def small_shards(monkeypatch):
    """Call it, and even a few kilobytes make many shards."""
    return lambda: monkeypatch.setattr("batchmill.tabular.table_index.CHUNK_BYTES", 300)


@pytest.fixture
def small_parts(monkeypatch):
    for name, size in (("LEAST_BYTES", 600), ("MEAN_BYTES_BEYOND", 300), ("MOST_BYTES", 2000)):
        monkeypatch.setattr(f"batchmill.pipeline.part_cuts.{name}", size)
