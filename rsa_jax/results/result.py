"""The result of a run or a sweep, in memory or in a folder."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Protocol

import cloudpickle
import pandas as pd
from pydantic import ValidationError
lazy import xarray
lazy from matplotlib.figure import Figure

from rsa_jax.errors import InputError
from rsa_jax.experiment.loading import read_toml
from rsa_jax.experiment.schema import Experiment
from rsa_jax.registry import MEASURES
from rsa_jax.results import format_1, storage
from rsa_jax.results.columns import distinct_names
from rsa_jax.results.folder import OutputFolder
from rsa_jax.results.notebook import as_html
from rsa_jax.results.stored import StoredTables, is_simulation, stored_files
from rsa_jax.results.summary import CONTRASTS, summarize, swept_columns, utterance_chances
lazy from rsa_jax.corpora.analysis import analyze
lazy from rsa_jax.fitting.beliefs import replayed_beliefs
lazy from rsa_jax.results.networks import plot_network
lazy from rsa_jax.results.run_plot import plot_run
lazy from rsa_jax.results.summary_plots import plot_beside_people, plot_sweep

HOW_TO_KEEP = {
    "trials": "a sweep keeps them with --keep-trials (keep_trials=True), and exact curves have none",
    "runs": "a sweep keeps them with --keep-runs (keep_runs=True), and exact curves have none",
    "beliefs": 'set record = ["beliefs"], and in a sweep keep the trials',
    "agents": "they are recorded where [vary] is set, and in a sweep that keeps runs or trials",
}


class TableSource(Protocol):
    """Where a result's tables come from: memory or a folder."""

    @property
    def names(self) -> list[str]: ...

    @property
    def saved(self) -> list[str]:
        """The detail tables that belong in the result's folder."""

    @property
    def files(self) -> list[Path]:
        """The files that the tables are read from."""

    def parts(self, name: str) -> Iterable[pd.DataFrame]: ...


class Result:
    """Tables are built or read when first asked for."""

    def __init__(
        self,
        experiment: Experiment,
        provenance: Mapping[str, Any],
        source: TableSource,
        path: Path | None = None,
    ) -> None:
        self.experiment, self.provenance, self.source, self.path = experiment, dict(provenance), source, path
        #: Whether the command found its results finished in the folder, and so played nothing.
        self.reused = False

    def __repr__(self) -> str:
        return f"<Result: {self.title}{f', reused from {self.path}' if self.reused else ''}>"

    def _repr_html_(self) -> str:
        return as_html(self.title, {"": self.summary})

    def __getstate__(self) -> bytes:
        # The experiment may hold users' closures, which only cloudpickle can store.
        return cloudpickle.dumps(vars(self))

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(cloudpickle.loads(state))

    @cached_property
    def summary(self) -> pd.DataFrame:
        return self._table("summary")

    @cached_property
    def diagnostics(self) -> pd.DataFrame:
        """For each setting: its status, engine, effort and what the engine's checks found."""
        return self._table("diagnostics")

    @cached_property
    def trials(self) -> pd.DataFrame:
        return self._table("trials")

    @cached_property
    def runs(self) -> pd.DataFrame:
        """Each run's value of each measure."""
        return self._table("runs")

    @cached_property
    def beliefs(self) -> pd.DataFrame:
        """Each agent's expected meaning of each word for its partner, after each trial."""
        return self._table("beliefs")

    @cached_property
    def agents(self) -> pd.DataFrame:
        """Each agent's own parameters."""
        return self._table("agents")

    @cached_property
    def utterances(self) -> pd.DataFrame:
        """The chance of each utterance for each target, by episode and block."""
        return self._by_setting(partial(utterance_chances, map(self._masked, self._parts("trials"))))

    @property
    def contrasts(self) -> pd.DataFrame:
        """The summary's rows for differences in length within a run, whose `se` is paired."""
        return self.summary[self.summary["measure"].isin(CONTRASTS)].reset_index(drop=True)

    @property
    def swept_columns(self) -> dict[str, str]:
        """The swept columns of `trials`, with their names in `summary`. They differ where one was taken."""
        self._masked(self.trials)  # Refuses trials that do not record their settings.
        return dict(zip(self.trials.columns[: len(self._masks)], self.summary, strict=False))

    @property
    def title(self) -> str:
        return storage.title(self.experiment)

    def summarize(self, by: str | Sequence[str] = ("episode", "block")) -> pd.DataFrame:
        """Length and accuracy by setting and any columns of `trials`. The post-test needs `phase` in `by`."""
        trials = self._masked(self.trials)
        swept = {*self.experiment.grid, *self.trials} - set(trials)
        own = [name for name in dict.fromkeys([by] if isinstance(by, str) else by) if name not in swept]
        in_game = trials["phase"] == "game"
        trials = trials if "phase" in own or in_game.all() else trials[in_game]
        return self._by_setting(lambda settings: summarize(trials, [*settings, *own]))

    def plot(
        self,
        measures: str | Sequence[str] | None = None,
        by: str | Sequence[str] | None = None,
        kind: str | None = None,
        *,
        people: Any = None,
        episode: int | None = None,
        block: int | None = None,
    ) -> Figure:
        """Means with 95% intervals.

        A sweep is drawn `by` one or two parameters. Its `kind` is "curves" over time, or the values at one
        `episode` and `block` against a "parameter" or as a "heatmap". `people` is anything that
        `analyze` reads or returns, to be drawn on the same axes.
        """
        if people is not None:
            if (by, kind, episode, block) != (None,) * 4:
                raise InputError("a figure with people shows curves, and takes no by, kind, episode or block")
            return plot_beside_people(
                self.summary, summary_of_people(people, self.experiment), self.title, measures
            )
        if by is not None:
            columns = dict(zip(self.experiment.grid, self.summary, strict=False))
            by = [columns.get(name, name) for name in ([by] if isinstance(by, str) else by)]
        return plot_sweep(self.summary, self.title, by, kind, measures, episode, block)

    def plot_run(self, run: int = 1, agents: Sequence[Any] | None = None) -> Figure:
        """Who said what in one run, the responses, and each agent's belief about each word over time.

        Beliefs that were not recorded are found by replaying the run, which runs any code that it names.
        """
        experiment = self.experiment
        if experiment.grid:
            raise InputError("plot_run takes one setting, but this result is a sweep")
        trials, beliefs = self._rows_of_run("trials", run).query("phase == 'game'"), None
        if "beliefs" in self.source.names:
            beliefs = self._rows_of_run("beliefs", run)
        elif experiment.agent == "rsa":
            if experiment.vary:
                raise InputError('with [vary], plot_run needs the experiment to have record = ["beliefs"]')
            beliefs = replayed_beliefs(experiment, trials)
        return plot_run(trials, beliefs, f"{experiment.name}, run {run}", agents)

    def to_xarray(self) -> "xarray.Dataset":  # In quotes, since xarray is optional.
        """The summary's `mean`, `se` and `n`, by each swept name, the measure, episode and block."""
        if find_spec("xarray") is None:
            raise InputError("to_xarray needs xarray; install rsa_jax with its `xarray` extra")
        axes = [*swept_columns(self.summary), "measure", "episode", "block"]
        return self.summary.set_index(axes)[["mean", "se", "n"]].to_xarray()

    def _rows_of_run(self, table: str, run: int) -> pd.DataFrame:
        for part in self._parts(table):
            if len(rows := part[part["run"] == run]):
                return rows
        raise InputError(f"there is no run {run!r}; runs count from 1 to {self.experiment.runs:,}")

    def plot_network(self, run: int = 1, target: str | None = None) -> Figure:
        """One run's agents and meetings over time, coloured by each agent's latest utterance for `target`."""
        if self.experiment.grid:
            raise InputError("plot_network takes one setting, but this result is a sweep")
        return plot_network(self.trials, run, target)

    def save(self, path: str | Path, overwrite: bool = False, figure: str = "png") -> Path:
        names = [*storage.RESULT_FILES, *self.source.saved]
        with OutputFolder(path, names, overwrite, inputs=self.source.files, figure=figure) as folder:
            with storage.background_writer(folder) as write_part:
                for name in self.source.saved:
                    for number, part in enumerate(self._parts(name)):
                        write_part(name, number, part)
                storage.write_overview(folder, self.experiment, [(self.summary, self.diagnostics)])
            storage.write_experiment(folder, self.experiment, self.provenance)
            folder.publish()
        return Path(path)

    @property
    def _masks(self) -> list[str]:
        """Stand-ins for the swept columns' names. With a space, they are no table's and no user's."""
        return [f"setting {number}" for number in range(len(self.experiment.grid))]

    def _masked(self, trials: pd.DataFrame) -> pd.DataFrame:
        if self.provenance.get("format") == 1:
            for name in format_1.TRIAL_COLUMNS.intersection(self.experiment.grid):
                raise InputError(
                    f"the trials of format 1 do not record the swept {name}; run the sweep again"
                )
        return trials.set_axis([*self._masks, *trials.columns[len(self._masks) :]], axis="columns")

    def _by_setting(self, summarise: Callable[[list[str]], pd.DataFrame]) -> pd.DataFrame:
        """The table that `summarise` makes of masked trials, with the swept columns first and named."""
        table = summarise(self._masks)
        own = [name for name in table if name not in self._masks]
        names = distinct_names(self.experiment.grid, own)
        return table[[*self._masks, *own]].set_axis([*names, *own], axis="columns")

    def _parts(self, name: str) -> Iterable[pd.DataFrame]:
        if name not in self.source.names:
            raise InputError(f"this result has no {name}: {HOW_TO_KEEP[name]}")
        return self.source.parts(name)

    def _table(self, name: str) -> pd.DataFrame:
        parts = list(self._parts(name))
        if not parts:
            raise InputError(f"this result has no {name}, since no setting could be computed")
        table = parts[0] if len(parts) == 1 else pd.concat(parts, ignore_index=True)
        return table.astype({"measure": "category"}) if name == "runs" else table


def summary_of_people(people: Any, experiment: Experiment) -> pd.DataFrame:
    """Of anything that `analyze` reads or returns, with the experiment's built-in measures."""
    if isinstance(people, pd.DataFrame) and {"measure", "episode", "block", "mean", "se"} <= set(people):
        return people
    if hasattr(people, "summary"):
        return people.summary
    return analyze(
        people, measures=[each for each in experiment.measures if each in MEASURES], permutations=0
    ).summary


def open_result(path: str | Path) -> Result:
    """A result that was written to a folder. This runs no code that the experiment names."""
    path = Path(path)
    # An absolute path stays right if the process changes its directory.
    tables = StoredTables(path.absolute(), stored_files(path))
    if not is_simulation(path):
        raise InputError(f"{path} holds no simulation's result")
    values = read_toml(path / "experiment.toml")
    provenance = values.pop("provenance", {})
    provenance.pop(storage.FINGERPRINT, None)
    try:
        experiment = Experiment(**values)
    except ValidationError as error:
        raise InputError(f"{path / 'experiment.toml'} is damaged: {error.errors()[0]['msg']}") from None
    real = tuple(map(experiment.is_real, experiment.grid))
    return Result(experiment, provenance, replace(tables, real_settings=real), path)
