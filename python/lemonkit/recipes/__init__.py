"""Recipes: the TOML files that describe a run. `__init__.pyi` lists the names, and `Recipe` alone imports torch."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
