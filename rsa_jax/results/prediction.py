"""A prediction's labelled tables, their text and their folder."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.figure import Figure

from rsa_jax.errors import OK, ComputeError, InputError
from rsa_jax.experiment.schema import Experiment
from rsa_jax.experiment.settings import Settings
from rsa_jax.results import storage
from rsa_jax.results.columns import distinct_names, joined, setting_columns
from rsa_jax.results.folder import OutputFolder
from rsa_jax.results.notebook import as_html
from rsa_jax.runner.question import Answers
lazy from rsa_jax.results import prediction_plots

#: Each table's rows and columns.
AXES = {
    "literal": ("utterance", "response"),
    "speaker": ("target", "utterance"),
    "listener": ("utterance", "response"),
    "lexicon": ("word", "object"),
    "informativity": ("target", "utterance"),
}
HEADINGS = {
    "literal": "Literal listener: the chance of each object, given an utterance",
    "speaker": "Speaker: the chance of each utterance, given a target",
    "listener": "Listener: the chance of each object, given an utterance",
}
SHOWN_ROWS, SHOWN_COLUMNS = 48, 12


class Prediction:
    """One agent's tables. Over a grid, their rows are indexed by the swept values first."""

    def __init__(self, experiment: Experiment, settings: Settings, answers: Sequence[Answers]) -> None:
        if not experiment.grid and answers[0].status != OK:
            raise ComputeError(f"no prediction: {answers[0].status}")
        self.experiment, self._settings, self._answers = experiment, settings, answers

    @cached_property
    def speaker(self) -> pd.DataFrame:
        """The chance of each utterance (columns) for each target (rows)."""
        return self._table("speaker")

    @cached_property
    def listener(self) -> pd.DataFrame:
        """The chance of each response (columns) to each utterance (rows)."""
        return self._table("listener")

    @cached_property
    def literal(self) -> pd.DataFrame | None:
        """The same for the literal listener, averaged over the belief. A heuristic agent imagines none."""
        return self._table("literal") if self._has("literal") else None

    @cached_property
    def lexicon(self) -> pd.DataFrame | None:
        """The expected meaning of each word (rows) for each object (columns), for this partner."""
        return self._table("lexicon") if self._has("lexicon") else None

    @cached_property
    def informativity(self) -> pd.DataFrame | None:
        """What a built-in speaker weighs by alpha, for each utterance (columns) and target (rows)."""
        return self._table("informativity") if self._has("informativity") else None

    @property
    def costs(self) -> pd.Series:
        """Each utterance's cost, before `cost_weight`."""
        world = self._answers[0].world
        return pd.Series(world.costs, pd.Index(world.utterances, name="utterance"), name="cost")

    @cached_property
    def membership(self) -> pd.Series | None:
        """The chance that this partner belongs to each community, where that is unknown."""
        if not self._has("membership"):
            return None
        chances = self._stacked(
            [
                (each, each.tables.membership[:, : len(each.communities), None], each.communities, [0])
                for each in self._answers
            ],
            "community",
        )
        return chances[0].rename(None)

    @cached_property
    def diagnostics(self) -> pd.DataFrame:
        """For each setting: its status, engine, effort and numerical error."""
        owner = np.empty(len(self._settings), int)
        for number, answers in enumerate(self._answers):
            owner[answers.rows] = number
        names = "status", "engine", "effort", "numerical_error"
        facts = pd.DataFrame(
            [[getattr(each, name) for name in names] for each in self._answers], columns=names
        )
        swept = setting_columns(self._settings, np.arange(len(owner)))
        return pd.DataFrame(joined(swept, {name: facts[name].array.take(owner) for name in names}))

    def __repr__(self) -> str:
        style = {"float_format": "{:.3f}".format, "max_rows": SHOWN_ROWS, "max_cols": SHOWN_COLUMNS}
        return "\n\n".join(f"{heading}\n{table.to_string(**style)}" for heading, table in self._shown())

    def _repr_html_(self) -> str:
        return as_html(self.experiment.name, dict(self._shown()))

    def plot(self, kind: str = "tables") -> Figure:
        """The three tables, or for the kind "tradeoff" each utterance's informativity against its cost."""
        if kind not in ("tables", "tradeoff"):
            raise InputError(f"kind = {kind!r} should be 'tables' or 'tradeoff'")
        tables = {name: getattr(self, name) for name in HEADINGS if self._has(name)}
        if kind == "tables":
            draw = prediction_plots.plot_over_grid if self.experiment.grid else prediction_plots.plot_tables
            return draw(tables, self.experiment.name)
        if self.experiment.grid or self.informativity is None:
            raise InputError(
                "the trade-off needs one setting, the per-lexicon recursion and a built-in utility"
            )
        return prediction_plots.plot_tradeoff(
            self.informativity, self.costs, self.speaker, self.experiment.name
        )

    def output_folder(
        self, path: str | Path, overwrite: bool, inputs: Sequence[Path] = (), figure: str = "png"
    ) -> OutputFolder:
        tables = [name if self.experiment.grid else f"{name}.csv" for name in AXES]
        names = [*tables, "diagnostics.csv", "experiment.toml"]
        return OutputFolder(
            path, names, overwrite, inputs=[*self.experiment.source_files, *inputs], figure=figure
        )

    def save(self, path: str | Path, overwrite: bool = False, figure: str = "png") -> Path:
        with self.output_folder(path, overwrite, figure=figure) as folder:
            self.write(folder)
        return Path(path)

    def write(self, folder: OutputFolder) -> None:
        """One setting's tables go to CSV files, and a grid's to Parquet."""
        with storage.background_writer(folder) as write_part:
            for name in filter(self._has, HEADINGS if self.experiment.grid else AXES):
                flat = _flattened(getattr(self, name))
                if self.experiment.grid:
                    write_part(name, 0, flat)
                else:
                    storage.write_table(folder, name, flat)
            storage.write_table(folder, "diagnostics", self.diagnostics)
            if any(each.status == OK for each in self._answers):
                storage.write_figure(folder, self.plot())
        storage.write_experiment(folder, self.experiment, storage.provenance())
        folder.publish()

    def _shown(self) -> list[tuple[str, pd.DataFrame]]:
        tables = [(heading, getattr(self, name)) for name, heading in HEADINGS.items() if self._has(name)]
        if self.membership is not None:
            tables.append(
                ("The chance that the partner is of each community", self.membership.to_frame("chance"))
            )
        return [(heading, table.rename_axis(columns=None)) for heading, table in tables]

    def _has(self, name: str) -> bool:
        return all(getattr(each.tables, name) is not None for each in self._answers)

    def _table(self, name: str) -> pd.DataFrame:
        (rows, columns), parts = AXES[name], []
        for answers in self._answers:
            world, values = answers.world, getattr(answers.tables, name)
            shown = list(world.contexts[0])
            labels = {
                "utterance": world.utterances,
                "word": world.words,
                "target": [world.objects[each] for each in shown],
            }
            values = values[:, shown] if rows == "target" and len(shown) < len(world.objects) else values
            parts.append((answers, values, labels[rows], labels.get(columns, world.objects)))
        return self._stacked(parts, rows).rename_axis(columns=columns)

    def _stacked(self, parts: list[tuple[Answers, np.ndarray, Any, Any]], row_name: str) -> pd.DataFrame:
        """Tables by setting, row and column as one, in the grid's order. A setting that failed has NaN."""
        names = pd.Index(list(dict.fromkeys(name for _, _, rows, _ in parts for name in rows)), name=row_name)
        frames, settings, places = [], [], []
        for answers, values, rows, columns in parts:
            values = values if answers.status == OK else np.full(values.shape, np.nan)
            frames.append(pd.DataFrame(values.reshape(-1, len(columns)), columns=list(columns), copy=False))
            settings.append(np.repeat(answers.rows, len(rows)))
            places.append(np.tile(names.get_indexer(list(rows)).astype(np.int16), len(answers.rows)))
        if len(parts) == 1:
            table, setting, place = frames[0], settings[0], places[0]
        else:
            order = np.argsort(np.concatenate(settings), kind="stable")
            table, setting, place = (
                pd.concat(frames).iloc[order],
                np.concatenate(settings)[order],
                np.concatenate(places)[order],
            )
        if not self.experiment.grid:
            return table.set_axis(names[place])
        labels, codes = self._settings.labels, self._settings.codes
        index = pd.MultiIndex(
            levels=[*labels.values(), names],
            codes=[*(codes[name][setting] for name in labels), place],
            names=[*distinct_names(labels, [row_name]), row_name],
            verify_integrity=False,
        )
        return table.set_axis(index)


def _flattened(table: pd.DataFrame) -> pd.DataFrame:
    """With its index as columns. An utterance or object that has the name of one gets a prefix."""
    index = table.index
    if isinstance(index, pd.MultiIndex):
        keys: dict[Any, Any] = {
            level.name: pd.Categorical.from_codes(codes, level, validate=False)
            if level.dtype.kind not in "fib"
            else level.to_numpy()[codes]
            for level, codes in zip(index.levels, index.codes, strict=True)
        }
    else:
        keys = {index.name: index.array}
    names = distinct_names(table.columns, keys, f"{table.columns.name}_")
    columns = {name: values.to_numpy() for name, (_, values) in zip(names, table.items(), strict=True)}
    return pd.DataFrame(keys | columns, copy=False)
