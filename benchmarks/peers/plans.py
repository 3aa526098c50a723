"""The ways to lay a job out, among which a peer tries for the fastest."""

from typing import Any, NamedTuple

from peers.beliefs import Columns, Pooled, Products, Rows
from peers.filtering import PARTICLES, Filter
from peers.model import Model, Numbers

#: With more, a sweep is quicker as rows, one setting at a time.
FEW_LEXICONS = 32


class Job(NamedTuple):
    model: Model
    numbers: Numbers
    runs: int

    @property
    def settings(self) -> int:
        return len(self.numbers["alpha"])

    def part(self, settings: Any, runs: int) -> Job:
        return Job(self.model, {name: values[settings] for name, values in self.numbers.items()}, runs)


class Plan(NamedTuple):
    belief: type
    #: The size of a chunk.
    settings: int
    runs: int

    def __str__(self) -> str:
        return f"{self.belief.__name__.lower()} in chunks of {self.settings} × {self.runs:,}"


def plans(job: Job, sizes: list[int]) -> list[Plan]:
    """The layout that suits the job, with each of these numbers of weights in a chunk."""
    sampled = job.model.prior == "gaussian"
    lexicons = PARTICLES if sampled else len(job.model.log_prior)
    if sampled:
        belief: type = Filter
    elif job.model.prior == "hierarchical":
        belief = Pooled
    elif job.settings > 1 and lexicons <= FEW_LEXICONS:
        belief = Columns
    else:
        belief = Products if (job.numbers["discount"] == 1).all() else Rows
    found = []
    for size in sizes:
        runs = min(job.runs, 2 ** max(0 if sampled else 3, (size // lexicons).bit_length() - 1))
        settings = 1 if belief in (Rows, Products) else min(job.settings, max(1, size // (lexicons * runs)))
        found.append(Plan(belief, settings, runs))
    return list(dict.fromkeys(found))
