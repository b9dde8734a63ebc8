"""Write the data of the bundled chat example: made-up conversations, and a tiny tokenizer with a chat template."""

import json
from pathlib import Path

from example_tokenizer import write_byte_level_tokenizer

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
SPECIAL_TOKENS = ["<|pad|>", "<|turn|>", "<|end|>"]
ROLES = {"pad_token": "<|pad|>", "eos_token": "<|end|>"}


def conversations() -> list[list[dict[str, str]]]:
    found = []
    for animal, (home, food) in ANIMALS.items():
        where = [("user", f"Where does the {animal} live?"), ("assistant", f"The {animal} lives {home}.")]
        what = [("user", "And what does it eat?"), ("assistant", f"It eats {food}.")]
        brief = [("system", "Be brief."), ("user", f"What does the {animal} eat?"), ("assistant", f"{food.title()}.")]
        found += [where, where + what, brief]
    return [[{"role": role, "content": text} for role, text in turns] for turns in found]


def main() -> None:
    rows = conversations()
    (FOLDER / "chats.jsonl").write_text("".join(json.dumps({"messages": row}) + "\n" for row in rows))
    texts = [text for row in rows for message in row for text in message.values()]
    write_byte_level_tokenizer(FOLDER / "tokenizer", texts, VOCAB_SIZE, SPECIAL_TOKENS, ROLES)
    (FOLDER / "tokenizer" / "chat_template.jinja").write_text(TEMPLATE)


if __name__ == "__main__":
    main()
