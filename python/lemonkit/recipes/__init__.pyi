from .curation_recipe import CurationRecipe
from .layers import merge
from .loading import load_curation_recipe, load_recipe, read_toml
from .recipe import Recipe

__all__ = ["CurationRecipe", "Recipe", "load_curation_recipe", "load_recipe", "merge", "read_toml"]
