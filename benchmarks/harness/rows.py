"""What a job is given, and the rows that it yields."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from harness.timing import Timing


class Bench(NamedTuple):
    quick: bool
    #: An empty folder of the job's own.
    scratch: Path
    #: Holds people's games, if given.
    data: Path | None = None
    #: Of the jobs that draw their cases at random.
    seed: int = 0

    def size(self, full: Size, quick: Size) -> Size:
        return quick if self.quick else full

    def find(self, name: str) -> Path | None:
        """A file of that name anywhere in the data folder."""
        return min(self.data.resolve().rglob(name), default=None) if self.data else None


class Row(NamedTuple):
    case: str
    #: The interface, and what was ready beforehand.
    how: str = ""
    seconds: float | None = None
    cpu_seconds: float | None = None
    gigabytes: float | None = None
    note: str = ""
    goal: str = ""
    met: bool | None = None
    #: The best peer, its time, how many times faster rsa_jax is, and whether a better algorithm is why.
    peer: str = ""
    peer_seconds: float | None = None
    ratio: float | None = None
    algorithm: str = ""
    #: The row's place in the scaling figure.
    axis: str = ""
    size: float | None = None

    def beside(self, peer: str, seconds: float, algorithm: str) -> Row:
        assert self.seconds
        return self._replace(
            peer=peer, peer_seconds=seconds, ratio=seconds / self.seconds, algorithm=algorithm
        )

    def aiming(self, goal: str, met: bool) -> Row:
        """With one more goal; the row meets its goals only if it meets them all."""
        return self._replace(
            goal="; ".join(filter(None, (self.goal, goal))), met=met and self.met is not False
        )

    def within(self, seconds: float) -> Row:
        return self.aiming(f"{seconds:g} s", self.seconds is not None and self.seconds <= seconds)

    def under(self, gigabytes: float) -> Row:
        return self.aiming(f"{gigabytes:g} GB", self.gigabytes is not None and self.gigabytes < gigabytes)

    def faster(self, times: float) -> Row:
        return self.aiming(f"{times:g} times", self.ratio is not None and self.ratio >= times)


Job = Callable[[Bench], Iterator[Row]]


def row(case: str, how: str, timing: Timing, **more: Any) -> Row:
    return Row(case, how, timing.seconds, timing.cpu, timing.gigabytes, **more)


def warm_row(case: str, first: Timing, warm: Timing, **more: Any) -> Row:
    return row(case, f"Python, warm (first call {first.seconds:.1f} s)", warm, **more)


def process_rows(case: str, cold: Timing, cached: Timing) -> tuple[Row, Row]:
    return row(case, "command, cold", cold), row(case, "command, cached", cached)
