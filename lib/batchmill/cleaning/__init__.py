"""Removing old versions, and what no cache uses."""
