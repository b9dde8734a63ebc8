"""The names of inputs, splits and batch keys that have a meaning of their own."""

PASSAGE = "passage"  # the input of mrc that holds the answer
POSITION_KEYS = ("start_positions", "end_positions")  # of an mrc answer, in a batch
WINDOW_ROWS_KEY = "overflow_to_sample_mapping"  # from `encode` with `stride`, under the name that tokenizers give it
