"""The settings of a sweep. A plain run is a sweep of one setting."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rsa_jax import limits
from rsa_jax.errors import InputError, unknown
from rsa_jax.experiment.building import build_society, build_world, episode_shape
from rsa_jax.experiment.checks import applies, check_number
from rsa_jax.experiment.loading import (
    TABLES,
    UNSET,
    apply_changes,
    build,
    check_value,
    grid_labels,
    parse_value,
    plain,
)
from rsa_jax.experiment.schema import Experiment, is_code

#: Keys that describe the whole job, not one setting.
UNSWEEPABLE = (
    *TABLES,
    "name",
    "description",
    "runs",
    "seed",
    "exact",
    "record",
    "measures",
    "code_folder",
    "grid_mode",
)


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

    @cached_property
    def labels(self) -> dict[str, np.ndarray]:
        """Each name's levels as tables show them: numbers where all are, and else text."""
        return {
            name: np.array(levels)
            if all(isinstance(level, int | float) for level in levels)
            else np.array([str(label) for label in grid_labels(levels)], object)
            for name, levels in self.levels.items()
        }

    def rows_by_structure(self) -> list[np.ndarray]:
        return _rows_by_value(self.structure)

    def numbers(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """The traced parameters of settings that share a structure, settings on the first axis."""
        numbers = {}
        for name, value in self.structures[self.structure[rows[0]]].numbers().items():
            if name in self.levels:
                numbers[name] = self.labels[name][self.codes[name][rows]]
            else:
                numbers[name] = np.broadcast_to(np.array(value, float), (len(rows), *np.shape(value)))
        return numbers


class Range(NamedTuple):
    start: float
    stop: float
    size: int
    log: bool


def parse_axis(text: str) -> list[Any]:
    """`1,5,10`, `START:STOP:COUNT` or `START:STOP:COUNT:log`."""
    steps = _parse_range(text)
    if steps is not None:
        spaced = (np.geomspace if steps.log else np.linspace)(steps.start, steps.stop, steps.size)
        return [float(f"{value:.12g}") for value in spaced]
    if not text.lstrip().startswith("["):
        return [parse_value(part) for part in text.split(",")]
    values = parse_value(f"[{text}]")
    if not isinstance(values, list):
        raise InputError(f'{text!r} is not a row of lists, such as [1, 2],[3, 4] or ["a"],["b"]')
    return values


def axis_size(values: Any) -> int:
    """How many values an axis has, found without making them; 1 where that cannot be told."""
    if isinstance(values, str):
        steps = _parse_range(values)
        return 1 if steps is None else steps.size
    return len(values) if isinstance(values, Sized) and getattr(values, "ndim", None) != 0 else 1


def with_grid(experiment: Experiment, axes: Mapping[str, Any], rows: Any = None) -> Experiment:
    """The experiment's own grid, crossed with the product of `axes` and with `rows`.

    `rows` is a file, a DataFrame or a list of dicts. What is given replaces an own axis of the same name.
    """
    limits.SETTINGS.check(math.prod(map(axis_size, axes.values())))
    grid = {name: _axis(name, values) for name, values in axes.items()}
    if rows is None and experiment.grid_mode == "product":
        return experiment.model_copy(update={"grid": experiment.grid | grid})
    given, places = ({}, []) if rows is None else _columns(rows, experiment)
    # Each factor is a table of rows, and the grid is their product.
    factors = [given] if given else []
    if experiment.grid_mode == "rows":
        factors.append(_without(experiment.grid, {*given, *grid}))
    else:
        factors += [{name: own} for name, own in experiment.grid.items() if name not in given | grid]
    factors += [{name: values} for name, values in grid.items()]
    swept = experiment.model_copy(update={"grid": _crossed(factors), "grid_mode": "rows"})
    repeats = len(next(iter(swept.grid.values()), ())) // max(1, len(places))
    expand(swept, [place for place in places for _ in range(repeats)])
    return swept


def _parse_range(text: str) -> Range | None:
    parts = [parse_value(part) for part in text.split(":")]
    if len(parts) == 1 or not isinstance(parts[0], int | float):
        return None
    log = parts[3:] == ["log"]
    numeric = all(type(part) in (int, float) and abs(part) < 1e300 for part in parts[:3])
    if len(parts) != 3 + log or not numeric or not isinstance(parts[2], int) or parts[2] < 2:
        raise InputError(f"range {text!r} must be START:STOP:COUNT or START:STOP:COUNT:log, COUNT from 2")
    if log and min(parts[:2]) <= 0:
        raise InputError(f"log range {text!r} needs positive ends")
    limits.LISTED_VALUES.check(parts[2])
    return Range(float(parts[0]), float(parts[1]), parts[2], log)


def _columns(rows: Any, experiment: Experiment) -> tuple[dict[str, Any], list[str]]:
    """Each name's value in every row, and where each row of a file came from."""
    if isinstance(rows, str | Path):
        return _read_rows(Path(rows), experiment)
    if hasattr(rows, "columns"):
        for name in rows.columns[rows.columns.duplicated()] if hasattr(rows.columns, "duplicated") else ():
            raise InputError(f"grid: two columns are named {name!r}")
        columns = {str(name): _axis(name, rows[name]) for name in rows.columns}
    elif isinstance(rows, Sequence) and all(isinstance(row, Mapping) for row in rows):
        for number, row in enumerate(rows, 1):
            if row.keys() != rows[0].keys():
                raise InputError(
                    f"grid row {number} has the names {list(row)}, but the first {list(rows[0])}"
                )
        columns = {name: _axis(name, [row[name] for row in rows]) for name in (rows[0] if rows else ())}
    else:
        raise InputError("a grid is a dict of values, a list of dicts, a DataFrame or a file's path")
    if not columns:
        raise InputError("the grid has no settings")
    return columns, []


def _without(rows: Mapping[str, Sequence[Any]], names: set[str]) -> dict[str, Sequence[Any]]:
    """The rows without these columns, and without the repeats that this leaves."""
    kept = {name: values for name, values in rows.items() if name not in names}
    if len(kept) == len(rows):
        return kept
    _row_count(kept)
    distinct = {repr(row): row for row in zip(*kept.values(), strict=True)}
    return dict(zip(kept, zip(*distinct.values(), strict=True), strict=False))


def _crossed(factors: Sequence[Mapping[str, Sequence[Any]]]) -> dict[str, tuple[Any, ...]]:
    sizes = [_row_count(factor) for factor in factors]
    limits.LISTED_VALUES.check(math.prod(sizes))
    crossed: dict[str, tuple[Any, ...]] = {}
    for number, factor in enumerate(factors):
        outer, inner = math.prod(sizes[:number]), math.prod(sizes[number + 1 :])
        for name, values in factor.items():
            if name in crossed:
                raise InputError(f"{name} is in both the rows and another part of the grid")
            crossed[name] = tuple(value for value in values for _ in range(inner)) * outer
    return crossed


def _row_count(columns: Mapping[str, Sized]) -> int:
    sizes = {len(values) for values in columns.values()}
    if len(sizes) > 1:
        raise InputError("grid: with grid_mode = 'rows', every name needs the same number of values")
    return max(sizes, default=1)


def _rows_by_value(values: np.ndarray) -> list[np.ndarray]:
    """For values that count from 0, the places where each stands."""
    return np.split(np.argsort(values, kind="stable"), np.bincount(values).cumsum()[:-1])


def expand(experiment: Experiment, places: list[str] | None = None, in_memory: bool = False) -> Settings:
    """Check every setting of the experiment's grid. `places` says where each row came from."""
    levels, codes = _levels_and_codes(experiment)
    count = len(next(iter(codes.values()), [0]))

    def blame(error: InputError, rows: np.ndarray) -> InputError:
        row = int(rows[0])
        if experiment.grid_mode == "product":
            return InputError(f"grid: {error}")
        return InputError(f"{places[row] if places else f'grid row {row + 1}'}: {error}")

    traced = [name for name in levels if name in experiment.numbers()]
    structural = [name for name in levels if name not in traced]
    structure = np.zeros(count, np.int64)
    for name in structural:
        structure = np.unique(structure * len(levels[name]) + codes[name], return_inverse=True)[1]
    limits.STRUCTURES.check(int(structure.max()) + 1)
    structures, blocks = [], 0
    for rows in _rows_by_value(structure):
        values: dict[str, Any] = dict(experiment) | {"grid": {}}
        try:
            apply_changes(values, {name: levels[name][codes[name][rows[0]]] for name in levels})
            structures.append(build(values))
        except InputError as error:
            raise (blame(error, rows) if levels else error) from None
        if in_memory:
            last = structures[-1]
            blocks += len(rows) * build_society(last).episodes * episode_shape(last, build_world(last))[0]
            limits.BLOCKS_IN_MEMORY.check(blocks)
        for name in traced:
            for code in np.unique(codes[name][rows]):
                try:
                    check_number(structures[-1], name, levels[name][code])
                except InputError as error:
                    raise blame(error, rows[codes[name][rows] == code]) from None
    for name in levels:
        if not any(applies(each, name) for each in structures):
            raise InputError(f"grid: {name} has no effect in this experiment")
    if experiment.grid_mode == "rows" and levels:
        distinct = np.unique(np.stack(list(codes.values()), axis=1), axis=0, return_index=True)[1]
        if len(distinct) < count:
            raise blame(InputError("repeats an earlier setting"), np.setdiff1d(np.arange(count), distinct))
    return Settings(levels, codes, structures, structure)


def _sweepable(experiment: Experiment) -> list[str]:
    scalars = [name for name, value in experiment.parameters.items() if not isinstance(value, list)]
    return [name for name in Experiment.model_fields if name not in UNSWEEPABLE] + scalars


def _axis(name: str, values: Any) -> tuple[Any, ...]:
    if isinstance(values, str):
        values = parse_axis(values)
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise InputError(f"grid: {name} needs a list of values, not {values!r}")
    limits.LISTED_VALUES.check(axis_size(values))
    axis = tuple(plain(value) for value in itertools.islice(values, limits.LISTED_VALUES.most + 1))
    limits.LISTED_VALUES.check(len(axis))
    check_value(axis)
    return axis


def _levels_and_codes(experiment: Experiment) -> tuple[dict[str, list[Any]], dict[str, np.ndarray]]:
    if experiment.grid_mode == "rows":
        limits.LISTED_VALUES.check(_row_count(experiment.grid))
    else:
        limits.SETTINGS.check(math.prod(map(len, experiment.grid.values())))
        structural = [values for name, values in experiment.grid.items() if name not in experiment.numbers()]
        limits.STRUCTURES.check(math.prod(map(len, structural)))
    levels, codes = {}, {}
    for name, values in experiment.grid.items():
        if isinstance(experiment.parameters.get(name), list):
            raise InputError(f"grid: {name} is an array, and cannot be swept; sweep a number that scales it")
        if name in UNSWEEPABLE:
            raise InputError(f"grid: {name} cannot be swept")
        if name not in _sweepable(experiment):
            raise unknown("parameter", name, _sweepable(experiment))
        if not values:
            raise InputError(f"grid: {name} has no values")
        found: dict[Any, tuple[int, Any]] = {}
        numbers, field = [], Experiment.model_fields.get(name)
        for value in values:
            if isinstance(value, str) and value == UNSET and field and field.default is None:
                value = None
            if isinstance(value, float | int) and not isinstance(value, bool):
                value = (
                    float(value) if experiment.is_real(name) or not float(value).is_integer() else int(value)
                )
            numbers.append(
                found.setdefault(id(value) if callable(value) else repr(value), (len(found), value))[0]
            )
        levels[name], codes[name] = [value for _, value in found.values()], np.array(numbers, np.int32)
        if experiment.grid_mode == "product" and len(found) < len(values):
            raise InputError(f"grid: {name} has a value twice")
    if experiment.grid_mode == "product":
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
