"""Downloads web videos with yt-dlp, as LEMON's were."""

from lemonkit.plugins import Component, hookimpl


@hookimpl
def lemonkit_commands() -> list[Component]:
    return [Component("collect", "Download videos by search words or from a list.", "lemonkit_collect.cli:command")]
