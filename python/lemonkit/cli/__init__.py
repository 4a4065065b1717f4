"""Defines the `lemon` command. Command modules import the heavy libraries only once they run."""

import atexit
import os
import pkgutil
import sys
from contextlib import suppress
from typing import Any

import click

from lemonkit._io.allocator import keep_freed_memory
from lemonkit.errors import LemonError
from lemonkit.plugins import registry

COMMANDS = (
    "run",
    "demo",
    "inspect",
    "curate",
    "review",
    "fit",
    "search",
    "pick",
    "export",
    "withdraw",
    "migrate",
    "pretrain",
    "evaluate",
    "score",
    "ablate",
    "predict",
    "embed",
    "onnx",
    "recipe",
    "plugins",
)


class _LazyGroup(click.Group):
    """Imports a command only when it is asked for, and prints a user's error without a traceback."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(dict.fromkeys([*COMMANDS, *registry().names("command")]))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        command: click.Command | None = None
        if cmd_name in COMMANDS:
            command = _built_in_command(cmd_name)
        elif cmd_name in registry().names("command"):
            command = registry().find("command", cmd_name).load()
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """List the commands. Those of plugins are listed by their summaries, without being imported."""
        rows = [(name, _built_in_command(name).get_short_help_str(100)) for name in COMMANDS]
        rows += [(entry.name, entry.summary) for entry in registry().entries if entry.kind == "command"]
        with formatter.section("Commands"):
            formatter.write_dl(rows)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly on this one
        except (LemonError, OSError) as error:
            from lemonkit._io.progress import escape_unprintable

            message = str(error)
            if isinstance(error, OSError) and error.filename:
                message = f"{error.filename}: {error.strerror}"
            raise click.ClickException(escape_unprintable(message)) from error


def _built_in_command(name: str) -> click.Command:
    command: click.Command = pkgutil.resolve_name(f"{__name__}.{name}:command")
    return command


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="lemonkit")
def main() -> None:
    """Turn endoscopy videos into a curated data set, an adapted backbone and a report.

    Running a command again resumes it.
    """


def run() -> None:
    """Run `lemon` as a program. After a success it does not free its objects one by one, which takes torch a second."""
    has_succeeded = False

    # Registered first, this runs after every other exit handler.
    @atexit.register
    def end_process() -> None:
        if has_succeeded:
            with suppress(OSError):  # the usual exit then reports it
                sys.stdout.flush()
                sys.stderr.flush()
                os._exit(0)

    keep_freed_memory()
    try:
        main(prog_name="lemon")
    except SystemExit as end:
        has_succeeded = not end.code
        raise
