"""Plots and pictures as `data:` addresses for an <img>, in which nothing can run or load."""

import base64
import io
import warnings
from collections.abc import Callable

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from batchmill.errors import printable
from batchmill.kind.shown import Picture

LABEL_LETTERS = 28
PICTURE_SIDE = 320
_STYLE = {
    "svg.fonttype": "none",  # the browser has fonts for every script
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def picture(shown: Picture) -> str:
    image = Image.fromarray(shown.pixels)
    image.thumbnail((PICTURE_SIDE, PICTURE_SIDE))
    file = io.BytesIO()
    image.save(file, "JPEG", quality=90)
    return _address("image/jpeg", file)


def short(text: str, most: int = LABEL_LETTERS) -> str:
    if len(text) > most:
        text = text[: most - 1] + "…"
    return printable(text).replace("\n", " ")


def svg(draw: Callable[[Axes], None], width: float, height: float) -> str:
    """The size is in inches."""
    file = io.BytesIO()
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure((width, height), layout="constrained")
        draw(figure.add_subplot())
        figure.savefig(file, format="svg", transparent=True)
    return _address("image/svg+xml", file)


def _address(media_type: str, file: io.BytesIO) -> str:
    return f"data:{media_type};base64,{base64.b64encode(file.getvalue()).decode()}"
