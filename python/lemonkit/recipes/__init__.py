"""Recipes: the TOML files that describe a run."""

from lemonkit.recipes.loading import load_recipe
from lemonkit.recipes.recipe import Recipe

__all__ = ["Recipe", "load_recipe"]
