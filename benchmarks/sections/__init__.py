"""One module for each section. Its `run` takes the settings, and gives results."""
