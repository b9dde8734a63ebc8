"""Recipes: the keys that all kinds share, reading the TOML file, and explaining its faults.

It may use `storage` and `errors`.
"""

from batchmill.recipe.file_keys import Folder, InputPath
from batchmill.recipe.settings import Freeze, Name, Recipe, Settings, Share

__all__ = ["Folder", "Freeze", "InputPath", "Name", "Recipe", "Settings", "Share"]
