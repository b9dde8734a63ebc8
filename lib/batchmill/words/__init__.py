"""Text to words, pieces and characters, a whole column at a time."""
