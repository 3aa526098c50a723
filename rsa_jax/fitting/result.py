"""A finished fit: its estimates, the model's forecasts beside the data, and its files."""

from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
lazy import arviz
lazy from matplotlib.figure import Figure

from rsa_jax.errors import InputError
from rsa_jax.experiment.loading import load
from rsa_jax.experiment.schema import Experiment
from rsa_jax.fitting.free_play import free_play
from rsa_jax.fitting.likelihood import Likelihood
from rsa_jax.fitting.model import Model
from rsa_jax.fitting.reading import PLAYERS, Data
from rsa_jax.fitting.replaying import Forecast
from rsa_jax.game.repair import added_words
from rsa_jax.results import storage
from rsa_jax.results.folder import OutputFolder
from rsa_jax.results.notebook import as_html
from rsa_jax.results.result import Result
lazy from rsa_jax.fitting.plots import plot_fit

STYLE: dict[str, Any] = {"index": False, "float_format": "{:.4g}".format, "na_rep": ""}
SHOWN_NOTES = 10
INTERVALS = {
    "ml": "Maximum likelihood, with 95% intervals",
    "grid": "The best setting of a grid; each 95% interval runs to the nearest rejected values",
    "posterior": "Posterior medians, with central 95% intervals",
    "hierarchical": "The population's medians and spreads, with central 95% intervals",
}


def fit_folder(path: str | Path, overwrite: bool, inputs: tuple[Path, ...], figure: str) -> OutputFolder:
    names = (
        "estimates.csv",
        "report.txt",
        "trials",
        "diagnostics.csv",
        "experiment.toml",
        "groups.csv",
        "curves.csv",
    )
    return OutputFolder(path, names, overwrite, inputs=inputs, figure=figure)


def input_files(experiment: Experiment, data: Data) -> tuple[Path, ...]:
    files = data.source.files if isinstance(data, Result) else []
    if isinstance(data, str | Path):
        files = [Path(data), *Path(data).glob("*.parquet"), *Path(data).glob("trials/*.parquet")]
    return tuple(file.resolve() for file in [*experiment.source_files, *files])


def trials_table(likelihood: Likelihood, forecast: Forecast) -> pd.DataFrame:
    """The trials with the model's forecasts. What is not scored has no log chance."""
    encoded = likelihood.encoded
    rows, trials, world = encoded.records.rows, encoded.trials, encoded.world
    previous = encoded.played.previous[encoded.places]
    answered, repeatable = trials.response >= 0, previous >= 0
    log_chances = np.where(likelihood.scored, forecast.log_chances, np.nan)
    # Where the data state these, replaying the table needs them again.
    facts = [f"{role}_{fact}" for fact in ("community", "kind") for role in PLAYERS]
    stated = [name for name in facts if rows[name].notna().any()]
    table = rows[["run", "episode", "block", "trial", *PLAYERS, *stated]].assign(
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


def estimates_text(estimates: pd.DataFrame, with_notes: bool) -> str:
    """The table, and a line for each of its first notes."""
    shown = estimates.drop(columns=["identified", "note"])
    names = estimates.loc[:, :"parameter"].astype(str).agg(" ".join, axis="columns")
    notes = [
        f"{name} is {'' if identified else 'not identified: '}{note}"
        for name, identified, note in zip(names, estimates["identified"], estimates["note"], strict=True)
        if note and with_notes
    ]
    more = [f"... and {len(notes) - SHOWN_NOTES:,} more notes in estimates.csv"] * (len(notes) > SHOWN_NOTES)
    return "\n".join([shown.to_string(max_rows=40, **STYLE), *notes[:SHOWN_NOTES], *more])


@dataclass(frozen=True, repr=False)
class Fit:
    likelihood: Likelihood
    method: str
    #: Any columns that name a group, then `parameter`, `estimate`, `low`, `high`, `identified` and `note`;
    #: for a posterior, `r_hat` and `ess`.
    estimates: pd.DataFrame
    forecast: Forecast
    #: Why the fit did not converge; empty if it did.
    problem: str
    notes: tuple[str, ...]
    #: The log likelihood of each setting of a grid, or the draws of a posterior.
    diagnostics: pd.DataFrame | None = None
    held_out: pd.DataFrame | None = None
    #: Each group's own estimates.
    groups: pd.DataFrame | None = None
    #: The parameters whose fitted spread between players an experiment can hold.
    varying: tuple[str, ...] = ()
    #: The files that the fit read, which saving it must not replace.
    inputs: tuple[Path, ...] = ()

    @property
    def model(self) -> Model:
        return self.likelihood.model

    @property
    def is_one_model(self) -> bool:
        """False where each group was fitted apart."""
        return self.groups is None or self.method == "hierarchical"

    @cached_property
    def trials(self) -> pd.DataFrame:
        """Each trial, with the fitted model's forecasts."""
        return trials_table(self.likelihood, self.forecast)

    @cached_property
    def free_play(self) -> pd.DataFrame:
        """The fitted model's own trials on the data's design."""
        return free_play(self.likelihood, np.array([self.values[name] for name in self.model.free]))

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
        if not self.is_one_model:
            raise InputError("each group has estimates of its own; take them from `estimates`")
        return dict(zip(self.estimates["parameter"], self.estimates["estimate"].tolist(), strict=True))

    @property
    def log_likelihood(self) -> float:
        return float(self.trials[["log_p_utterance", "log_p_response"]].sum().sum())

    @property
    def experiment(self) -> Experiment:
        """The experiment at the estimates, ready to simulate."""
        values = self.values
        fitted = load(self.model.experiment, **{name: values[name] for name in self.model.free})
        vary = {name: {"lognormal": [values[name], values[f"{name}_spread"]]} for name in self.varying}
        return load(fitted, vary=vary) if vary else fitted

    @property
    def report(self) -> str:
        scored = self.trials[~self.trials["excluded"]]
        games = scored["run"].nunique()
        lines = [
            f"{self.model.experiment.name}, fitted to {len(scored):,} trials of {games:,} games",
            *self.notes,
            "",
            INTERVALS[self.method] if self.converged else f"DID NOT CONVERGE: {self.problem}",
            estimates_text(self.estimates, with_notes=self.converged or not self.is_one_model),
            "",
            f"Log likelihood {self.log_likelihood:,.2f}, or {self.log_likelihood / len(scored):.4f} a trial",
        ]
        if self.held_out is not None:
            lines += ["", "Log likelihood a trial in held-out games", self.held_out.to_string(**STYLE)]
        return "\n".join(lines)

    def plot(self) -> Figure:
        """The data by block, the forecast of each trial given the real ones before it, and free play."""
        title = f"{self.model.experiment.name}{'' if self.converged else ' (did not converge)'}"
        figure = plot_fit(self.trials, self.free_play if self.is_one_model else None, self.groups, title)
        if self.is_one_model:
            fitted = ", ".join(f"{name} {value:.3g}" for name, value in self.values.items())
            figure.supxlabel(fitted, fontsize=10, wrap=True, parse_math=False)
        return figure

    def to_arviz(self) -> Any:
        """A posterior's draws, as the `DataTree` that ArviZ works on."""
        if self.diagnostics is None or "chain" not in self.diagnostics:
            raise InputError("this fit has no draws; use the method 'posterior' or 'hierarchical'")
        if find_spec("arviz") is None:
            raise InputError("to_arviz needs ArviZ; install rsa_jax with its `arviz` extra")
        by_chain = self.diagnostics.pivot(index="chain", columns="draw")
        parts: dict[str, Any] = {
            "posterior": {name: by_chain[name].to_numpy(float) for name in self.estimates["parameter"]},
            "sample_stats": {"diverging": by_chain["divergent"].to_numpy(bool)},
        }
        return arviz.from_dict(parts)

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
        if self.groups is not None and self.is_one_model:
            storage.write_table(folder, "groups", self.groups)
        if self.converged and self.is_one_model:
            storage.write_experiment(
                folder, self.experiment, storage.provenance() | {"fit_seed": self.likelihood.seed}
            )
        folder.publish()
