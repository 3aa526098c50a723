"""A progress bar that appears only on long jobs."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    TaskProgressColumn,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)

from rsa_jax.runner.executors import Executor, open_executor
from rsa_jax.runner.job import Job

QUIET_SECONDS = 1.5


@contextmanager
def working(
    job: Job, scheduler: Any, progress: bool | None
) -> Iterator[tuple[Executor, Callable[[float], None]]]:
    """Gives the job's executor, which moves its progress bar, and the function that moves the bar."""
    with (
        progress_bar(job.experiment.name, len(job.settings) * job.runs, progress) as advance,
        open_executor(scheduler, advance) as executor,
    ):
        yield executor, advance


@contextmanager
def progress_bar(label: str, total: float, wanted: bool | None) -> Iterator[Callable[[float], None]]:
    """Gives the function that advances the bar. Unless `wanted` says, it shows in terminals."""
    console = Console(stderr=True, force_terminal=wanted or None, force_jupyter=False)
    if wanted is False or not console.is_terminal:
        yield lambda work: None
        return
    columns = BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), TimeRemainingColumn()
    bar = Progress(TextColumn("{task.description}", markup=False), *columns, console=console, transient=True)
    timer = threading.Timer(QUIET_SECONDS, bar.start)
    timer.start()
    try:
        yield partial(bar.advance, bar.add_task(label, total=total))
    finally:
        timer.cancel()
        timer.join()
        if bar.live.is_started:
            bar.stop()
