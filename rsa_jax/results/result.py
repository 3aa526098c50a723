"""The result of a run or a sweep, in memory or in a folder."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from pydantic import ValidationError

from rsa_jax.errors import InputError
from rsa_jax.experiment.loading import read_toml
from rsa_jax.experiment.schema import Experiment
from rsa_jax.results import storage
from rsa_jax.results.folder import STAGING, OutputFolder
from rsa_jax.results.summary import CONTRASTS, summarize, utterance_chances
from rsa_jax.tabular import read_written_csv

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Parts = Callable[[], Iterable[pd.DataFrame]]
HOW_TO_KEEP = {
    "trials": "a sweep keeps them with --keep-trials (keep_trials=True), and exact curves have none",
    "runs": "a sweep keeps them with --keep-runs (keep_runs=True), and exact curves have none",
    "beliefs": 'set record = ["beliefs"], and in a sweep keep the trials',
    "agents": "they are recorded where [vary] is set, and in a sweep that keeps runs or trials",
}


class Result:
    """Tables are built or read when first asked for."""

    def __init__(
        self,
        experiment: Experiment,
        provenance: Mapping[str, Any],
        tables: Mapping[str, Parts],
        saved: Iterable[str],
        path: Path | None = None,
    ) -> None:
        self.experiment, self.provenance, self.path = experiment, dict(provenance), path
        self._tables, self._saved = tables, list(saved)

    def __repr__(self) -> str:
        return f"<Result: {self.title}>"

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
        return utterance_chances(self._parts("trials"), list(self.experiment.grid))

    @property
    def contrasts(self) -> pd.DataFrame:
        """The summary's rows for differences in length within a run, whose `se` is paired."""
        return self.summary[self.summary["measure"].isin(CONTRASTS)].reset_index(drop=True)

    @property
    def title(self) -> str:
        return storage.title(self.experiment)

    def summarize(self, by: str | Sequence[str] = ("episode", "block")) -> pd.DataFrame:
        """Length and accuracy by setting and any columns of `trials`. The post-test needs `phase` in `by`."""
        by = list(dict.fromkeys([*self.experiment.grid, *([by] if isinstance(by, str) else by)]))
        table = summarize(self.trials if "phase" in by else self.trials[self.trials["phase"] == "game"], by)
        return table[list(dict.fromkeys([*self.experiment.grid, *table.columns]))]

    def plot(
        self,
        measures: str | Sequence[str] | None = None,
        by: str | Sequence[str] | None = None,
        kind: str | None = None,
    ) -> "Figure":
        """Means with 95% intervals. A sweep is drawn `by` one or two parameters, as curves or heatmap."""
        from rsa_jax.results.plots import plot_sweep

        return plot_sweep(self.summary, self.title, by, kind, measures)

    def plot_network(self, run: int = 1, target: str | None = None) -> "Figure":
        """One run's agents and meetings over time, coloured by each agent's latest utterance for `target`."""
        from rsa_jax.results.networks import plot_network

        if self.experiment.grid:
            raise InputError("plot_network takes one setting, but this result is a sweep")
        return plot_network(self.trials, run, target)

    def save(self, path: str | Path, overwrite: bool = False) -> Path:
        with OutputFolder(path, overwrite) as folder:
            with storage.background_writer(folder) as write_part:
                for name in self._saved:
                    for number, part in enumerate(self._parts(name)):
                        write_part(name, number, part)
                storage.write_overview(folder, self.experiment, [(self.summary, self.diagnostics)])
            storage.write_experiment(folder, self.experiment, self.provenance)
            folder.publish()
        return Path(path)

    def _parts(self, name: str) -> Iterable[pd.DataFrame]:
        if name not in self._tables:
            raise InputError(f"this result has no {name}: {HOW_TO_KEEP[name]}")
        return self._tables[name]()

    def _table(self, name: str) -> pd.DataFrame:
        parts = list(self._parts(name))
        if not parts:
            raise InputError(f"this result has no {name}, since no setting could be computed")
        table = parts[0] if len(parts) == 1 else pd.concat(parts, ignore_index=True)
        return table.astype({"measure": "category"}) if name == "runs" else table


def open_result(path: str | Path) -> Result:
    """A result that was written to a folder. This runs no code that the experiment names."""
    path = Path(path)
    if not (path / "summary.csv").is_file() or not (path / "experiment.toml").is_file():
        cause = (
            "is unfinished; the command that started it resumes it"
            if (path / STAGING).exists()
            else "holds no simulation's result"
        )
        raise InputError(f"{path} {cause}")
    values = read_toml(path / "experiment.toml")
    provenance = values.pop("provenance", {})
    provenance.pop(storage.FINGERPRINT, None)
    try:
        experiment = Experiment(**values)
    except ValidationError as error:
        raise InputError(f"{path / 'experiment.toml'} is damaged: {error.errors()[0]['msg']}") from None
    floats = [*filter(experiment.is_real, experiment.grid), "mean", "se", "settled_gap", "least_ess"]

    def read_csv(name: str) -> Iterator[pd.DataFrame]:
        yield read_written_csv(path / f"{name}.csv", floats)

    saved = [name for name in HOW_TO_KEEP if (path / name).is_dir()]
    tables: dict[str, Parts] = {name: partial(read_csv, name) for name in ("summary", "diagnostics")}
    tables |= {name: partial(storage.read_parts, path / name) for name in saved}
    return Result(experiment, provenance, tables, saved, path)
