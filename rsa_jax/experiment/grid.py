"""The settings of a sweep. A plain run is a sweep of one setting."""

import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rsa_jax.errors import InputError, unknown
from rsa_jax.experiment.checks import applies, check_number
from rsa_jax.experiment.code import reference
from rsa_jax.experiment.loading import TABLES, apply_changes, build, parse_value, plain
from rsa_jax.experiment.schema import Experiment, is_code

#: Keys that describe the whole job, not one setting.
UNSWEEPABLE = (*TABLES, "name", "description", "runs", "seed", "exact", "record", "measures", "grid_mode")
MOST_SETTINGS = 50_000_000


@dataclass(frozen=True)
class Settings:
    """Each swept name's distinct values, and which of them every setting takes."""

    levels: dict[str, list[Any]]
    codes: dict[str, np.ndarray]
    #: The distinct experiments apart from traced numbers, and which one every setting is.
    structures: list[Experiment]
    structure: np.ndarray

    def __len__(self) -> int:
        return len(self.structure)

    def numbers(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """The traced parameters of settings that share a structure, settings on the first axis."""
        numbers = {}
        for name, value in self.structures[self.structure[rows[0]]].numbers().items():
            if name in self.levels:
                numbers[name] = np.array(self.levels[name], float)[self.codes[name][rows]]
            else:
                numbers[name] = np.broadcast_to(np.array(value, float), (len(rows), *np.shape(value)))
        return numbers

    def describe(self, row: int) -> str:
        return ", ".join(
            f"{name}={reference(self.levels[name][self.codes[name][row]])}" for name in self.levels
        )


def parse_axis(text: str) -> list[Any]:
    """`1,5,10`, `START:STOP:COUNT` or `START:STOP:COUNT:log`."""
    parts = [parse_value(part) for part in text.split(":")]
    if len(parts) == 1 or not isinstance(parts[0], int | float):
        values = [parse_value(part) for part in text.split(",")]
        return parse_value(f"[{text}]") if text.lstrip().startswith("[") else values
    log = parts[3:] == ["log"]
    numeric = all(isinstance(part, int | float) and math.isfinite(part) for part in parts[:3])
    if len(parts) != 3 + log or not numeric or not isinstance(parts[2], int) or not 2 <= parts[2] <= 10**6:
        raise InputError(f"range {text!r} must be START:STOP:COUNT or START:STOP:COUNT:log, COUNT from 2")
    if log and min(parts[:2]) <= 0:
        raise InputError(f"log range {text!r} needs positive ends")
    spaced = (np.geomspace if log else np.linspace)(parts[0], parts[1], parts[2])
    return [float(f"{value:.12g}") for value in spaced]


def with_grid(experiment: Experiment, axes: Mapping[str, Any], rows: Any = None) -> Experiment:
    """The experiment swept over the product of `axes`, crossed with `rows` (a file or a DataFrame)."""
    grid = {name: _axis(name, values) for name, values in axes.items()}
    if rows is None and experiment.grid_mode == "product":
        return experiment.model_copy(update={"grid": experiment.grid | grid})
    places: list[str] = []
    columns: dict[str, Any] = experiment.grid
    if isinstance(rows, str | Path):
        columns, places = _read_rows(Path(rows), experiment)
    elif rows is not None:
        columns = {str(name): _axis(name, rows[name]) for name in rows.columns}
    for name in grid.keys() & columns.keys():
        raise InputError(f"{name} is in both the rows and the product of the grid")
    product = list(itertools.product(*grid.values()))
    count = len(next(iter(columns.values()), ()))
    crossed = {name: tuple(value for value in values for _ in product) for name, values in columns.items()}
    crossed |= {name: tuple(each[n] for each in product) * count for n, name in enumerate(grid)}
    swept = experiment.model_copy(update={"grid": crossed, "grid_mode": "rows"})
    expand(swept, [place for place in places for _ in product])
    return swept


def expand(experiment: Experiment, places: list[str] | None = None) -> Settings:
    """Check every setting of the experiment's grid. `places` says where each row came from."""
    levels, codes = _levels_and_codes(experiment)
    count = len(next(iter(codes.values()), [0]))

    def blame(error: InputError, rows: np.ndarray) -> InputError:
        row = int(np.argmax(rows))
        if experiment.grid_mode == "product":
            return InputError(f"grid: {error}")
        return InputError(f"{places[row] if places else f'grid row {row + 1}'}: {error}")

    traced = [name for name in levels if name in experiment.numbers()]
    structural = [name for name in levels if name not in traced]
    structure = np.zeros(count, np.int64)
    for name in structural:
        structure = np.unique(structure * len(levels[name]) + codes[name], return_inverse=True)[1]
    structures = []
    for number, first in enumerate(np.unique(structure, return_index=True)[1]):
        rows = structure == number
        values: dict[str, Any] = dict(experiment) | {"grid": {}}
        try:
            apply_changes(values, {name: levels[name][codes[name][first]] for name in levels})
            structures.append(build(values))
        except InputError as error:
            raise (blame(error, rows) if levels else error) from None
        for name in traced:
            for code in np.unique(codes[name][rows]):
                try:
                    check_number(structures[-1], name, levels[name][code])
                except InputError as error:
                    raise blame(error, rows & (codes[name] == code)) from None
    for name in levels:
        if not any(applies(each, name) for each in structures):
            raise InputError(f"grid: {name} has no effect in this experiment")
    if experiment.grid_mode == "rows" and levels:
        distinct = np.unique(np.stack(list(codes.values()), axis=1), axis=0, return_index=True)[1]
        if len(distinct) < count:
            raise blame(InputError("repeats an earlier setting"), ~np.isin(np.arange(count), distinct))
    return Settings(levels, codes, structures, structure)


def _sweepable(experiment: Experiment) -> list[str]:
    scalars = [name for name, value in experiment.parameters.items() if not isinstance(value, list)]
    return [name for name in Experiment.model_fields if name not in UNSWEEPABLE] + scalars


def _axis(name: str, values: Any) -> tuple[Any, ...]:
    if isinstance(values, str):
        values = parse_axis(values)
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise InputError(f"grid: {name} needs a list of values, not {values!r}")
    return tuple(plain(value) for value in values)


def _levels_and_codes(experiment: Experiment) -> tuple[dict[str, list[Any]], dict[str, np.ndarray]]:
    levels, codes = {}, {}
    for name, values in experiment.grid.items():
        if name in UNSWEEPABLE:
            raise InputError(f"grid: {name} cannot be swept")
        if name not in _sweepable(experiment):
            raise unknown("parameter", name, _sweepable(experiment))
        if not values:
            raise InputError(f"grid: {name} has no values")
        found: dict[Any, tuple[int, Any]] = {}
        numbers = []
        for value in values:
            if isinstance(value, float | int) and not isinstance(value, bool):
                value = (
                    float(value) if experiment.is_real(name) or not float(value).is_integer() else int(value)
                )
            numbers.append(found.setdefault(repr(value), (len(found), value))[0])
        levels[name], codes[name] = [value for _, value in found.values()], np.array(numbers, np.int32)
        if experiment.grid_mode == "product" and len(found) < len(values):
            raise InputError(f"grid: {name} has a value twice")
    sizes = [len(each) for each in codes.values()]
    if experiment.grid_mode == "rows":
        if len(set(sizes)) > 1:
            raise InputError("grid: with grid_mode = 'rows', every name needs the same number of values")
    elif math.prod(sizes) > MOST_SETTINGS:
        raise InputError(f"grid: {math.prod(sizes):,} settings are more than the limit of {MOST_SETTINGS:,}")
    else:
        mesh = np.meshgrid(*codes.values(), indexing="ij")
        codes = {name: axis.ravel() for name, axis in zip(codes, mesh, strict=True)}
    return levels, codes


def _read_rows(path: Path, experiment: Experiment) -> tuple[dict[str, list[Any]], list[str]]:
    from rsa_jax.tabular import parse_numbers, read_table

    table = read_table(path, expected=_sweepable(experiment))
    if table.empty:
        raise InputError(f"{path} has no settings")
    columns = {}
    for name in table.columns:
        if name not in _sweepable(experiment):
            raise InputError(f"{path}, header: {unknown('column', name, _sweepable(experiment))}")
        if experiment.is_real(name):
            columns[name] = parse_numbers(table, name).tolist()
        else:
            values = {
                text: parse_value(text if is_code(text) or "[" in text else text.lower())
                for text in set(table[name])
            }
            columns[name] = [values[text] for text in table[name]]
    return columns, [f"{path}, line {line}" for line in table.index]
