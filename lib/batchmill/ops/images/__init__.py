"""Cropping, RandAugment and normalising: one set of draws, carried out on a CPU or with torch on any device."""
