"""Runs the `lemon` command as `python -m lemonkit`."""

from lemonkit.cli import run

if __name__ == "__main__":
    run()
