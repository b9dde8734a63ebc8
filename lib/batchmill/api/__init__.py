"""What joins a kind to the engine: opening a cache, loading a recipe, and building or forecasting it.

It may use every other package of batchmill.
"""
