"""Recipes: the TOML files that describe a run."""

from lemonkit.recipes.layers import merge
from lemonkit.recipes.loading import load_recipe, read_toml
from lemonkit.recipes.recipe import Recipe

__all__ = ["Recipe", "load_recipe", "merge", "read_toml"]
