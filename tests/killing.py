"""Stops a command, as a kill would, before each of its changes to the file system in turn."""

import itertools
import os
import shutil
from contextlib import contextmanager
from unittest import mock


class Killed(BaseException):
    pass


@contextmanager
def killed_after(changes):
    """Let this many renames and deletions through. After that every one fails, so nothing is cleaned up."""
    counter = itertools.count()

    def limited(function):
        def call(*arguments, **options):
            if next(counter) >= changes:
                raise Killed
            return function(*arguments, **options)

        return call

    functions = {name: limited(getattr(os, name)) for name in ("replace", "rename", "unlink", "rmdir")}
    with mock.patch.multiple(os, **functions):
        yield


def each_kill(folder, command):
    """Yield after each possible kill of `command`, which works in `folder`. The folder is restored in between."""
    original = shutil.copytree(folder, folder.with_name(f"{folder.name}-original"))
    for changes in itertools.count():
        try:
            with killed_after(changes):
                command()
        except Killed:
            yield changes
        else:
            assert changes > 3
            return
        shutil.rmtree(folder)
        shutil.copytree(original, folder)
