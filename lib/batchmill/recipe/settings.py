"""The keys that every recipe has."""

import math
import re
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from batchmill.errors import quoted

MAX_SAMPLE_VALUES = 1 << 26  # in one tensor of one sample
MAX_NAME_BYTES = 200
TRAIN, PREDICT = "train", "predict"  # the splits whose names have a meaning

# A name becomes a file's or a folder's, so it has no slash, backslash, control character or leading dot.
_PLAIN_NAME = re.compile(r"[^./\\\x00-\x1f][^/\\\x00-\x1f]*")


def _plain_name(name: str) -> str:
    if not _PLAIN_NAME.fullmatch(name) or len(name.encode()) > MAX_NAME_BYTES:
        raise ValueError(f"is {quoted(name)}; it should have 1 to {MAX_NAME_BYTES} bytes, no slash and no leading dot")
    return name


Name = Annotated[str, AfterValidator(_plain_name)]
Share = Annotated[float, Field(ge=0, le=1)]


class Settings(BaseModel):
    """A table of a recipe."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)


class Freeze(Settings):
    split: str = Field("train", description="The split whose batches are written.")
    batch_size: int = Field(ge=1, lt=2**31, description="Samples in a batch; an epoch's last may have fewer.")
    epochs: int = Field(1, ge=1, le=10_000, description="Raising it builds only the new ones.")
    seed: int = Field(0, ge=0, lt=2**63, description="The loader's seed.")


class Recipe(Settings):
    """A kind adds its own keys and `splits`, and narrows `augment`."""

    kind: str = Field(description="The kind of dataset.")
    name: Name = Field(description="The cache's folder name; by default the recipe's stem, or its folder's name.")
    max_bad_rows: Share = Field(0.0, description="The share of a split that may be left out.")
    augment: Settings = Settings()
    freeze: Freeze | None = Field(None, description="Also write finished, shuffled, augmented batches.")


def check_sample_size(sizes: dict[str, int], most: int = MAX_SAMPLE_VALUES) -> None:
    """Refuse keys that are each in range, but whose product makes a tensor too large. `sizes` are by key."""
    values = math.prod(sizes.values())
    if values > most:
        keys = " times ".join(f"`{key}`" for key in sizes)
        raise ValueError(f"{keys} is {values:,} values in a sample, past the limit of {most:,}; lower one")
