"""What a long job says of itself: an estimate near its start, and then a bar or a line now and then."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from rsa_jax.runner.devices import usable_cores
from rsa_jax.runner.executors import Executor, open_executor
from rsa_jax.runner.job import Job

#: How often the clock is read, and when a bar appears.
TICK_SECONDS, QUIET_SECONDS = 0.5, 1.5
#: A job is long if it will take the first of these. It says so by the second, or sooner if it is sure.
LONG_SECONDS, PATIENCE_SECONDS = 20, 10
#: Before its patience ends, an estimate waits for this many ticks that saw progress.
LEAST_TICKS = 6
#: A log gets a line after this long, or after this share of the time so far if that is longer.
LINE_SECONDS, LINE_SHARE = 20, 0.2


@contextmanager
def working(
    job: Job, scheduler: Any, progress: bool | None
) -> Iterator[tuple[Executor, Callable[[float], None]]]:
    """Gives the job's executor, which reports its progress, and the function that reports more."""
    guess = None if scheduler else job.guess_seconds(usable_cores())
    with (
        reporting(job.experiment.name, job.work, guess, progress) as advance,
        open_executor(scheduler, advance) as executor,
    ):
        yield executor, advance


class Pace:
    """How much of a job is done, and how long the rest should take."""

    def __init__(self) -> None:
        #: The seconds since the start, and the share that was done by then, at each tick that saw it grow.
        self.history: list[tuple[float, float]] = []

    @property
    def share(self) -> float:
        return self.history[-1][1] if self.history else 0

    def note(self, seconds: float, share: float) -> None:
        if share > self.share:
            self.history.append((seconds, min(1, share)))

    def seconds_left(self, seconds: float) -> float | None:
        """From the later half of the history, which leaves out compiling and any work that was resumed."""
        if len(self.history) < 2 or (len(self.history) < LEAST_TICKS and seconds < PATIENCE_SECONDS):
            return None
        (start, before), (end, share) = self.history[(len(self.history) - 1) // 2], self.history[-1]
        return max(0, (1 - share) * (end - start) / max(share - before, 1e-12) - (seconds - end))


class Reporter:
    """Decides what to say, given the time and the share that is done."""

    def __init__(self, guess: float | None) -> None:
        #: What the job's size alone says that it will take.
        self.guess, self.pace = guess or 0, Pace()
        self.said_at: float | None = None

    def line(self, seconds: float, share: float) -> str | None:
        self.pace.note(seconds, share)
        left = self.pace.seconds_left(seconds)
        if self.said_at is not None:
            is_due = seconds - self.said_at >= max(LINE_SECONDS, LINE_SHARE * seconds)
        elif left is not None:
            is_due = seconds + left >= LONG_SECONDS
        else:
            is_due = seconds >= (PATIENCE_SECONDS if self.guess > PATIENCE_SECONDS else LONG_SECONDS)
        if not is_due:
            return None
        self.said_at = seconds
        so_far = f"{self.pace.share:.0%} done" if self.pace.share else "still working"
        if left is not None:
            return f"{so_far} after {in_words(seconds)}; about {in_words(left)} to go"
        if self.guess > seconds:
            return f"{so_far} after {in_words(seconds)}; its size suggests {in_words(self.guess)} or more"
        return f"{so_far} after {in_words(seconds)}"


def in_words(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{seconds:.0f} s"


@contextmanager
def reporting(
    label: str, total: float | None = None, guess: float | None = None, wanted: bool | None = None
) -> Iterator[Callable[[float], None]]:
    """Gives the function that adds finished work. The bar shows in terminals, or wherever it is `wanted`.

    A search has no `total`, and so only says that it is still working.
    """
    if wanted is False:
        yield lambda work: None
        return
    console = Console(stderr=True, force_terminal=wanted, force_jupyter=False)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    bar = Progress(*columns, TimeElapsedColumn(), console=console, transient=True)
    task, ended = bar.add_task(label, total=total), threading.Event()
    reporter, start = Reporter(guess), time.monotonic()

    def watch() -> None:
        while not ended.wait(TICK_SECONDS):
            seconds = time.monotonic() - start
            if console.is_terminal and seconds >= QUIET_SECONDS:
                bar.start()
            if line := reporter.line(seconds, bar.tasks[0].completed / total if total else 0):
                console.out(f"{label}: {line}", highlight=False)

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield partial(bar.advance, task)
    finally:
        ended.set()
        watcher.join()
        if bar.live.is_started:
            bar.stop()
