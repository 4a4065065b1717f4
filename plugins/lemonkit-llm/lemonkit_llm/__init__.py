"""Settles the titles that no earlier filter could label, with a language model that the user names."""

from lemonkit.plugins import Component, hookimpl


@hookimpl
def lemonkit_filters() -> list[Component]:
    return [
        Component("llm", "Labels unmatched titles through an OpenAI-compatible endpoint", "lemonkit_llm.filter:Llm")
    ]
