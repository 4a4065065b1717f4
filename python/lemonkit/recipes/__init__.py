"""Recipes: the TOML files that describe a run."""

from lemonkit.recipes.loading import load_recipe, merge, read_toml
from lemonkit.recipes.recipe import Recipe

__all__ = ["Recipe", "load_recipe", "merge", "read_toml"]
