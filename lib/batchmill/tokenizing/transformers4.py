"""Loading a tokenizer that Transformers 5 saved, under Transformers 4.

Its `AutoTokenizer` fails on some of the newer settings and class names, and a model's own class may rebuild parts of
the tokenizer. The general class takes tokenizer.json as it is, and so gives the cache's ids.
"""

from pathlib import Path
from typing import Any

import orjson

from batchmill.errors import MissingPackage

_SAME_SETTINGS = (  # those that mean the same in both versions
    *("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"),
    *("model_max_length", "model_input_names", "padding_side", "truncation_side"),
    *("clean_up_tokenization_spaces", "split_special_tokens", "additional_special_tokens", "chat_template"),
)


def load(folder: Path) -> Any:
    import transformers

    config = orjson.loads((folder / "tokenizer_config.json").read_bytes())
    settings = _class_defaults(config.get("tokenizer_class", ""))
    settings |= {key: config[key] for key in _SAME_SETTINGS if config.get(key) is not None}
    if extra_tokens := config.get("extra_special_tokens"):
        is_named = isinstance(extra_tokens, dict)
        settings["additional_special_tokens"] = list(extra_tokens.values()) if is_named else extra_tokens
    if templates := _chat_templates(folder):
        settings["chat_template"] = templates["default"] if list(templates) == ["default"] else templates

    backend = _backend(folder / "tokenizer.json")
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **settings)
    if backend.pre_tokenizer is not None:  # the later releases of 4 reset `add_prefix_space` in their copy
        tokenizer.backend_tokenizer.pre_tokenizer = backend.pre_tokenizer
    return tokenizer


def _class_defaults(name: str) -> dict[str, Any]:
    """What a model's class decides, and so is not saved."""
    import transformers

    own_class = getattr(transformers, f"{name}Fast", None)
    if own_class is None:
        return {"model_input_names": ["input_ids", "attention_mask"]}
    return {"model_input_names": own_class.model_input_names, "padding_side": own_class.padding_side}


def _chat_templates(folder: Path) -> dict[str, str]:
    files = {"default": folder / "chat_template.jinja"}
    files |= {path.stem: path for path in sorted(folder.glob("additional_chat_templates/*.jinja"))}
    return {name: path.read_text("utf-8") for name, path in files.items() if path.exists()}


def _backend(file: Path) -> Any:
    import tokenizers

    saved = file.read_text("utf-8")
    try:
        return tokenizers.Tokenizer.from_str(saved)
    except Exception as error:  # it raises `Exception` itself
        raise MissingPackage(
            f"tokenizers {tokenizers.__version__} cannot read the cache's tokenizer ({error}). "
            "Upgrade to Transformers 4.45 or later, which brings a newer one."
        ) from None
