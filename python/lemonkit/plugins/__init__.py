"""All that a plugin needs: `hookimpl`, `Component`, and the contracts in this package's modules.

This module imports neither torch nor NumPy, so that registering and listing plugins stays quick.
"""

from lemonkit.plugins.hooks import Component, hookimpl
from lemonkit.plugins.registry import API, KINDS, Registry, registry

__all__ = ["API", "KINDS", "Component", "Registry", "hookimpl", "registry"]
