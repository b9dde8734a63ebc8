"""Tensor functions that give the same result on any device."""
