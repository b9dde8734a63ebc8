"""The shard that turns pretrained vectors into the word vocabulary's embedding matrix."""

from batchmill.errors import InputError
from batchmill.kinds.text.counting import PAD, SPECIALS, write_vocab
from batchmill.pipeline.stage import Facts, shard
from batchmill.pipeline.store import Blob, Output
from batchmill.sources.inputs import InputFile
from batchmill.sources.streams import unpacked
from batchmill.tokenizing import embeddings

PART_BYTES = 16 << 20


@shard("batchmill.kinds.text.vectors.embeddings_shard")
def embeddings_shard(out: Output, *, vocab: Blob, file: InputFile, compression: str | None, all_words: bool) -> Facts:
    """Writes the vocabularies again, as `all_words` adds to them."""
    vocabularies = vocab.json()
    words = vocabularies["word"]
    with file.open() as raw, unpacked(file.path, raw, compression) as stream:
        vectors = embeddings.read_vectors(file.path, stream, None if all_words else embeddings.with_lowercase(words))
    own = words[len(SPECIALS) :]
    found = sum(word in vectors or word.lower() in vectors for word in own)
    if not found:
        raise InputError(
            f"`embeddings`: no vocabulary word has a vector in {file.path}. Check its language and letter case, "
            f"and `min_count`: the vocabulary has {len(own):,} words."
        )
    if all_words:
        words = vocabularies["word"] = list(dict.fromkeys([*words, *vectors]))
    width = len(next(iter(vectors.values())))
    rows = max(PART_BYTES // (4 * width), 1)
    for start in range(0, len(words), rows):
        matrix = embeddings.matrix_of(words[start : start + rows], vectors, width)
        if start == 0:
            matrix[PAD] = 0
        out.part(f"vectors {start // rows}", {"vectors": matrix})
    return write_vocab(out, vocabularies) | {
        "found": found,
        "sought": len(own),
        "width": width,
        "parts": start // rows + 1,
    }
