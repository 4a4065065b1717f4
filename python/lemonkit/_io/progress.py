"""Shows notices and progress bars, always on stderr."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn, TimeRemainingColumn

console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
LOG_INTERVAL = 15  # seconds between lines when stderr is a file, where a bar cannot be redrawn


def notice(message: str) -> None:
    """Print a line for the user on stderr."""
    console.print(escape_unprintable(message))


@contextmanager
def silenced() -> Iterator[None]:
    """Show no notice or progress within the block, for work that the user has not asked to hear of."""
    was_quiet = console.quiet
    console.quiet = True
    try:
        yield
    finally:
        console.quiet = was_quiet


def format_count(count: int, noun: str) -> str:
    """Return a count with its noun, such as "1 video" or "1,200 videos"."""
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {noun}s"


def escape_unprintable(text: str) -> str:
    """Replace control characters and undecodable bytes, which file names may hold, with backslash escapes."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


class ProgressBar:
    """The progress of one stage, with the time left. `done` is the amount of work that is finished."""

    def __init__(self, display: Progress, title: str, total: float, done: int) -> None:
        self.done: float = done
        self._display = display
        self._title = title
        self._total = total
        self._done_at_start = done
        self._task = display.add_task(title, total=total, completed=done)
        self._start_time = time.monotonic()
        self._last_log_time = self._start_time

    def advance(self, amount: float = 1) -> None:
        """Add to the amount of finished work."""
        self.move_to(self.done + amount)

    def move_to(self, done: float) -> None:
        """Set the amount of finished work."""
        self.done = done
        self._display.update(self._task, completed=done)
        if not console.is_terminal:
            self._log_if_due()

    def _log_if_due(self) -> None:
        """Print the progress as a line, if enough time has passed since the last one."""
        now = time.monotonic()
        done_since_start = self.done - self._done_at_start
        if now - self._last_log_time <= LOG_INTERVAL or done_since_start <= 0:
            return
        remaining = max(self._total - self.done, 0)
        seconds_left = (now - self._start_time) * remaining / done_since_start
        notice(f"{self._title}: {self.done / self._total:.0%}, {timedelta(seconds=round(seconds_left))} left")
        self._last_log_time = now


@contextmanager
def progress_bar(title: str, total: float, done: int = 0) -> Iterator[ProgressBar]:
    """Show a progress bar for the length of the block. A resumed stage starts at `done`."""
    display = Progress(
        TextColumn("{task.description:<28}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        TimeRemainingColumn(),
        TextColumn("left"),
        console=console,
        disable=not console.is_terminal,
        redirect_stdout=False,
        refresh_per_second=2,
        speed_estimate_period=300,
    )
    with display:
        yield ProgressBar(display, title, total, done)
