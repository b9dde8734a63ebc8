"""Making a JPEG decoder stop early, by lowering the height in the file's header.

A decoder works from the top, and skips what follows the last row. It cannot skip the rows above or the columns beside
a crop, since only decoding a block shows where the next one starts.
"""

import struct

_START = b"\xff\xd8"
_SEGMENT = struct.Struct(">HH")  # its marker, and its length without the marker
_FRAME = struct.Struct(">BHHB")  # bits, height, width and channels
_BASELINE_FRAME, _SCAN = 0xFFC0, 0xFFDA
# Huffman tables, quantisation tables, a comment, and application data. A restart interval is not among them: with one,
# a decoder gets over damage in a row that it decodes, but may fail at the same damage in a row that it skips.
_HARMLESS = frozenset([0xFFC4, 0xFFDB, 0xFFFE, *range(0xFFE0, 0xFFF0)])
_BLENDED_ROWS = 2  # colour that is kept at half the height is blended with the colour below it


def shortened(content: memoryview, rows: int) -> bytes:
    """A file whose first `rows` rows decode to the same pixels. Any but a plain baseline JPEG stays as it is."""
    start = _frame_start(content)
    if start is None:
        return bytes(content)
    bits, height, width, channels = _FRAME.unpack_from(content, start)
    frame = _FRAME.pack(bits, min(height, rows + _BLENDED_ROWS), width, channels)
    return b"".join([content[:start], frame, content[start + _FRAME.size :]])


def _frame_start(content: memoryview) -> int | None:
    """Where the frame's fields lie, if the file is baseline and has all its channels in one scan."""
    if content[: len(_START)] != _START:
        return None
    start = None
    position = len(_START)
    while position + _SEGMENT.size + _FRAME.size <= len(content):
        marker, length = _SEGMENT.unpack_from(content, position)
        fields = position + _SEGMENT.size
        if marker == _BASELINE_FRAME:
            start = fields
        elif marker == _SCAN and start is not None:
            *_, channels = _FRAME.unpack_from(content, start)
            return start if content[fields] == channels else None
        elif marker not in _HARMLESS:
            return None
        position += 2 + length
    return None
