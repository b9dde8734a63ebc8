"""Write the data of the bundled chat example: made-up conversations, and a tiny tokenizer with a chat template."""

import json
from pathlib import Path

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

FOLDER = Path(__file__).parents[1] / "lib" / "batchmill" / "examples" / "chat"
ANIMALS = {
    "goat": ("on a hill", "grass"),
    "trout": ("in a river", "flies"),
    "owl": ("in a barn", "mice"),
    "bee": ("in a hive", "nectar"),
    "squirrel": ("in a tree", "nuts"),
    "frog": ("in a pond", "insects"),
    "mole": ("under a lawn", "worms"),
    "seal": ("in the sea", "fish"),
}
TEMPLATE = """\
{% for message in messages %}
<|turn|>{{ message.role }}
{{ message.content }}<|end|>
{% endfor %}
{% if add_generation_prompt %}
<|turn|>assistant
{% endif %}
"""
VOCAB_SIZE = 340


def conversations() -> list[list[dict[str, str]]]:
    found = []
    for animal, (home, food) in ANIMALS.items():
        where = [("user", f"Where does the {animal} live?"), ("assistant", f"The {animal} lives {home}.")]
        what = [("user", "And what does it eat?"), ("assistant", f"It eats {food}.")]
        brief = [("system", "Be brief."), ("user", f"What does the {animal} eat?"), ("assistant", f"{food.title()}.")]
        found += [where, where + what, brief]
    return [[{"role": role, "content": text} for role, text in turns] for turns in found]


def write_tokenizer(folder: Path, texts: list[str]) -> None:
    """Byte-level BPE, so that any text has tokens."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCAB_SIZE,
        special_tokens=["<|pad|>", "<|turn|>", "<|end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    folder.mkdir(exist_ok=True)
    (folder / "tokenizer.json").write_text(tokenizer.to_str() + "\n")
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": "<|pad|>", "eos_token": "<|end|>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config) + "\n")
    (folder / "chat_template.jinja").write_text(TEMPLATE)


def main() -> None:
    rows = conversations()
    (FOLDER / "chats.jsonl").write_text("".join(json.dumps({"messages": row}) + "\n" for row in rows))
    write_tokenizer(FOLDER / "tokenizer", [text for row in rows for message in row for text in message.values()])


if __name__ == "__main__":
    main()
