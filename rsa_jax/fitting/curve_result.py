"""A finished fit to a corpus's curves."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import numpy as np
import pandas as pd
lazy from matplotlib.figure import Figure

from rsa_jax.errors import InputError
from rsa_jax.experiment.loading import load
from rsa_jax.experiment.schema import Experiment
from rsa_jax.fitting.groups import group_label
from rsa_jax.fitting.result import estimates_text, fit_folder
from rsa_jax.results import storage
from rsa_jax.results.columns import joined
from rsa_jax.results.folder import OutputFolder
from rsa_jax.results.notebook import as_html
lazy from rsa_jax.fitting.plots import plot_curve_fit, plot_curve_fits

HEADING = "The nearest setting; each interval spans the 95% region, out to the nearest rejected values"
#: If the best curves are this many standard errors from the people's on average, the model misses them.
MISS = 2
TABLES = ("estimates", "diagnostics", "curves")


@dataclass(frozen=True, repr=False)
class FittedCurves(ABC):
    """What a fit of one group and a fit of several have in common."""

    start: Experiment
    estimates: pd.DataFrame
    #: Each setting with its `distance` from the people's curves, and whether it `fits` as well as the best.
    diagnostics: pd.DataFrame
    #: Each cell's value for the `people` and the best `model`, and its range over the region.
    curves: pd.DataFrame
    problem: str
    inputs: tuple[Path, ...]

    @property
    @abstractmethod
    def report(self) -> str: ...

    @abstractmethod
    def plot(self) -> Figure: ...

    def __repr__(self) -> str:
        return self.report

    def _repr_html_(self) -> str:
        return as_html(self.report.partition("\n")[0], {self.problem or HEADING: self.estimates})

    @property
    def converged(self) -> bool:
        return not self.problem

    @property
    def region(self) -> pd.DataFrame:
        return self.diagnostics[self.diagnostics["fits"]]

    def save(self, path: str | Path, overwrite: bool = False, figure: str = "png") -> Path:
        with fit_folder(path, overwrite, self.inputs, figure) as folder:
            self.write(folder)
        return Path(path)

    def write(self, folder: OutputFolder) -> None:
        for name in TABLES:
            storage.write_table(folder, name, getattr(self, name))
        folder.write_text("report.txt", self.report + "\n")
        storage.write_figure(folder, self.plot())
        if self.converged and isinstance(self, CurveFit):
            storage.write_experiment(folder, self.experiment, storage.provenance())
        folder.publish()


@dataclass(frozen=True, repr=False)
class CurveFit(FittedCurves):
    games: int
    runs: int

    @property
    def values(self) -> dict[str, float]:
        return dict(zip(self.estimates["parameter"], self.estimates["estimate"].tolist(), strict=True))

    @property
    def experiment(self) -> Experiment:
        return load(self.start, **self.values)

    @property
    def report(self) -> str:
        distance = self.diagnostics["distance"]
        miss, failed = np.sqrt(distance.min() / len(self.curves)), distance.isna()
        lines = [
            f"{self.start.name}, fitted to the curves of {self.games:,} games",
            f"{len(self.curves)} means of {', '.join(self.curves['measure'].unique())}; "
            "lengths are relative to the first block",
            f"{len(self.diagnostics):,} settings of {self.runs:,} runs, "
            f"of which {len(self.region):,} fit as well as the best",
            *[f"{failed.sum():,} settings could not be computed"] * bool(failed.any()),
            "",
            f"DID NOT CONVERGE: {self.problem}" if self.problem else HEADING,
            estimates_text(self.estimates, with_notes=self.converged),
            "",
            f"The best curves are {miss:.1f} standard errors from the people's (root mean square)",
            *["So the model misses these curves, and the region holds only its nearest misses"]
            * bool(miss > MISS),
        ]
        return "\n".join(lines)

    def plot(self) -> Figure:
        """The people's curves beside the best setting's, and the region that fits as well."""
        return plot_curve_fit(self.curves, self.diagnostics, list(self.values), self.start.name)


@dataclass(frozen=True, repr=False)
class CurveFitsByGroup(FittedCurves):
    """Its tables start with the columns that name a group."""

    #: Each group's own fit, under a label such as "condition cued".
    fits: dict[str, CurveFit]

    @classmethod
    def of(cls, groups: list[dict[str, object]], fits: list[CurveFit]) -> CurveFitsByGroup:
        def stacked(table: str) -> pd.DataFrame:
            parts = (
                joined(group, dict(getattr(fit, table).items()), "by_")
                for group, fit in zip(groups, fits, strict=True)
            )
            return pd.concat(map(pd.DataFrame, parts), ignore_index=True)

        labelled = dict(zip(map(group_label, groups), fits, strict=True))
        failed = [f"{label}: {fit.problem}" for label, fit in labelled.items() if fit.problem]
        problem = f"in {len(failed):,} of {len(fits):,} groups, such as {failed[0]}" if failed else ""
        estimates, diagnostics, curves = map(stacked, TABLES)
        return cls(fits[0].start, estimates, diagnostics, curves, problem, fits[0].inputs, labelled)

    @property
    def values(self) -> NoReturn:
        raise InputError("each group has estimates of its own; take them from `estimates` or `fits`")

    experiment = values

    @property
    def report(self) -> str:
        title = f"{self.start.name}, fitted to the curves of {len(self.fits):,} groups"
        return "\n\n".join([title, *(f"== {label}\n{fit.report}" for label, fit in self.fits.items())])

    def plot(self) -> Figure:
        """Each group's curves beside its best setting's, and its estimates."""
        curves = {label: fit.curves for label, fit in self.fits.items()}
        return plot_curve_fits(curves, self.estimates, self.start.name)
