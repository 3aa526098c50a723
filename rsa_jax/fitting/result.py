"""A finished fit: its estimates, the model's forecasts beside the data, and its files."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from rsa_jax.experiment.loading import load
from rsa_jax.experiment.schema import Experiment
from rsa_jax.fitting.likelihood import Likelihood, TrialScores
from rsa_jax.fitting.model import Model
from rsa_jax.fitting.reading import Data
from rsa_jax.game.repair import added_words
from rsa_jax.results import storage
from rsa_jax.results.folder import OutputFolder
from rsa_jax.results.notebook import as_html
from rsa_jax.results.result import Result
from rsa_jax.results.summary import summarize

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class FigurePanel(NamedTuple):
    #: The columns of the trials that hold a measure, and the model's forecast of it.
    observed: str
    expected: str
    label: str


ACCURACY = FigurePanel("correct", "expected_accuracy", "accuracy")
LENGTH = FigurePanel("length", "expected_length", "words per utterance")
REPETITION = FigurePanel("repeated", "expected_repetition", "same utterance as last time")
INTERVALS = {
    "ml": "Maximum likelihood, with 95% profile intervals",
    "grid": "The best setting of a grid; each 95% interval runs to the nearest rejected values",
    "posterior": "Posterior medians, with central 95% intervals",
}


def fit_folder(path: str | Path, overwrite: bool, inputs: tuple[Path, ...], figure: str) -> OutputFolder:
    names = "estimates.csv", "report.txt", "trials", "diagnostics.csv", "experiment.toml"
    return OutputFolder(path, names, overwrite, inputs=inputs, figure=figure)


def input_files(experiment: Experiment, data: Data) -> tuple[Path, ...]:
    files = data.source.files if isinstance(data, Result) else []
    if isinstance(data, str | Path):
        files = [Path(data), *Path(data).glob("*.parquet"), *Path(data).glob("trials/*.parquet")]
    return tuple(file.resolve() for file in [*experiment.source_files, *files])


def trials_table(likelihood: Likelihood, scores: TrialScores) -> pd.DataFrame:
    """The trials with the model's forecasts. What is not scored has no log chance."""
    encoded, forecast = likelihood.encoded, scores.forecast
    rows, trials, world = encoded.records.rows, encoded.trials, encoded.world
    previous = encoded.played.previous[encoded.places]
    answered, repeatable = trials.response >= 0, previous >= 0
    log_chances = np.where(likelihood.scored, forecast.log_chances, np.nan)
    table = rows[["run", "episode", "block", "trial", "speaker", "listener"]].assign(
        target=pd.Categorical.from_codes(trials.target, world.objects),
        utterance=pd.Categorical.from_codes(trials.utterance, world.utterances),
        response=pd.Categorical.from_codes(np.where(answered, trials.response, -1), world.objects),
        context=pd.Categorical.from_codes(trials.context, world.context_names),
        excluded=rows["excluded"].astype(bool),
        length=world.lengths[trials.utterance] + added_words(world, trials.repairs),
        correct=np.where(answered, trials.response == trials.target, np.nan),
        repeated=np.where(repeatable, trials.utterance == previous, np.nan),
        log_p_utterance=log_chances[:, 0],
        log_p_response=log_chances[:, 1],
        expected_length=forecast.length,
        expected_accuracy=np.where(answered, forecast.accuracy, np.nan),
        expected_repetition=np.where(repeatable, forecast.repetition, np.nan),
    )
    return table.sort_index().reset_index()


@dataclass(frozen=True, repr=False)
class Fit:
    model: Model
    method: str
    seed: int
    #: `parameter`, `estimate`, `low`, `high`, `identified` and `note`; for a posterior, `r_hat` and `ess`.
    estimates: pd.DataFrame
    #: Each trial, with the fitted model's forecasts.
    trials: pd.DataFrame
    #: Why the fit did not converge; empty if it did.
    problem: str
    notes: tuple[str, ...]
    #: The log likelihood of each setting of a grid, or the draws of a posterior.
    diagnostics: pd.DataFrame | None = None
    held_out: pd.DataFrame | None = None
    #: How many times its starting effort a sampled engine took.
    effort_factor: float = 1.0
    #: The files that the fit read, which saving it must not replace.
    inputs: tuple[Path, ...] = ()

    def __repr__(self) -> str:
        return self.report

    def _repr_html_(self) -> str:
        heading = INTERVALS[self.method] if self.converged else f"DID NOT CONVERGE: {self.problem}"
        held_out = (
            {} if self.held_out is None else {"Log likelihood a trial in held-out games": self.held_out}
        )
        return as_html(self.report.partition("\n")[0], {heading: self.estimates} | held_out)

    @property
    def converged(self) -> bool:
        return not self.problem

    @property
    def values(self) -> dict[str, float]:
        return dict(zip(self.estimates["parameter"], self.estimates["estimate"].tolist(), strict=True))

    @property
    def log_likelihood(self) -> float:
        return float(self.trials[["log_p_utterance", "log_p_response"]].sum().sum())

    @property
    def experiment(self) -> Experiment:
        """The experiment at the estimates, ready to simulate."""
        return load(self.model.experiment, **self.values)

    @property
    def report(self) -> str:
        scored = self.trials[~self.trials["excluded"]]
        games = scored["run"].nunique()
        style = {"index": False, "float_format": "{:.4g}".format, "na_rep": ""}
        shown = self.estimates.drop(columns=["identified", "note"])
        lines = [
            f"{self.model.experiment.name}, fitted to {len(scored):,} trials of {games:,} games",
            *self.notes,
            "",
            INTERVALS[self.method] if self.converged else f"DID NOT CONVERGE: {self.problem}",
            shown.to_string(**style),
            *(
                f"{row.parameter} is {'' if row.identified else 'not identified: '}{row.note}"
                for row in self.estimates.itertuples()
                if row.note and self.converged
            ),
            "",
            f"Log likelihood {self.log_likelihood:,.2f}, or {self.log_likelihood / len(scored):.4f} a trial",
        ]
        if self.held_out is not None:
            lines += ["", "Log likelihood a trial in held-out games", self.held_out.to_string(**style)]
        return "\n".join(lines)

    def plot(self) -> "Figure":
        """The data by block, and the model's forecast of each trial given the real ones before it."""
        from rsa_jax.results.plots import COLOURS, draw_curve, panels

        trials = self.trials[~self.trials["excluded"]]
        by_trial = trials["block"].nunique() == 1
        for name, column in (("episode", "episode"), ("block", "trial" if by_trial else "block")):
            trials = trials.assign(**{name: trials[column].rank(method="dense").astype(int)})
        lengths = max(map(len, trials["utterance"].cat.categories.str.split()))
        shown = [
            each
            for each in (ACCURACY, LENGTH, REPETITION)
            if trials[each.observed].notna().any() and (each is not LENGTH or lengths > 1)
        ] or [LENGTH]
        fitted = ", ".join(f"{name} {value:.3g}" for name, value in self.values.items())
        title = f"{self.model.experiment.name}{'' if self.converged else ' (did not converge)'}"
        with panels(1, len(shown), title) as (figure, axes):
            for ax, (observed, expected, label) in zip(axes.flat, shown, strict=True):
                for column, name, colour, line in (
                    (observed, "data", COLOURS[6], "-"),
                    (expected, "fitted model", COLOURS[1], "--"),
                ):
                    rows = summarize(trials, measures={name: column})
                    draw_curve(ax, rows, label=name, color=colour, linestyle=line)
                ax.set_ylabel(label)
                if by_trial:
                    ax.set_xlabel(ax.get_xlabel().replace("block", "trial"))
            axes[0, 0].legend()
            figure.supxlabel(fitted, fontsize=10, wrap=True)
        return figure

    def save(self, path: str | Path, overwrite: bool = False, figure: str = "png") -> Path:
        with fit_folder(path, overwrite, self.inputs, figure) as folder:
            self.write(folder)
        return Path(path)

    def write(self, folder: OutputFolder) -> None:
        storage.write_table(folder, "estimates", self.estimates)
        folder.write_text("report.txt", self.report + "\n")
        storage.write_figure(folder, self.plot())
        storage.write_part(folder, "trials", 0, self.trials)
        if self.diagnostics is not None:
            storage.write_table(folder, "diagnostics", self.diagnostics)
        if self.converged:
            storage.write_experiment(folder, self.experiment, storage.provenance() | {"fit_seed": self.seed})
        folder.publish()
