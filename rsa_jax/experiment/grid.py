"""Grids as users give them: ranges, lists and tables of rows, crossed with each other."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence, Sized
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rsa_jax import limits
from rsa_jax.errors import InputError, unknown
from rsa_jax.experiment.loading import (
    check_value,
    parse_value,
    plain,
)
from rsa_jax.experiment.schema import Experiment, is_code
from rsa_jax.experiment.settings import expand, row_count, sweepable
lazy from rsa_jax.tabular import parse_numbers, read_table


class Range(NamedTuple):
    start: float
    stop: float
    size: int
    log: bool


def parse_axis(text: str) -> list[Any]:
    """`1,5,10`, `START:STOP:COUNT` or `START:STOP:COUNT:log`."""
    steps = _parse_range(text)
    if steps is not None:
        limits = steps.start, steps.stop, steps.size
        spaced = np.geomspace(*limits) if steps.log else np.linspace(*limits)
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
    row_count(kept)
    distinct = {repr(row): row for row in zip(*kept.values(), strict=True)}
    return dict(zip(kept, zip(*distinct.values(), strict=True), strict=False))


def _crossed(factors: Sequence[Mapping[str, Sequence[Any]]]) -> dict[str, tuple[Any, ...]]:
    sizes = [row_count(factor) for factor in factors]
    limits.LISTED_VALUES.check(math.prod(sizes))
    crossed: dict[str, tuple[Any, ...]] = {}
    for number, factor in enumerate(factors):
        outer, inner = math.prod(sizes[:number]), math.prod(sizes[number + 1 :])
        for name, values in factor.items():
            if name in crossed:
                raise InputError(f"{name} is in both the rows and another part of the grid")
            crossed[name] = tuple(value for value in values for _ in range(inner)) * outer
    return crossed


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


def _read_rows(path: Path, experiment: Experiment) -> tuple[dict[str, list[Any]], list[str]]:
    table = read_table(path, expected=sweepable(experiment))
    if table.empty:
        raise InputError(f"{path} has no settings")
    columns = {}
    for name in table.columns:
        if name not in sweepable(experiment):
            raise InputError(f"{path}, header: {unknown('column', name, sweepable(experiment))}")
        if experiment.is_real(name):
            columns[name] = parse_numbers(table, name).tolist()
        else:
            values = {
                text: parse_value(text if is_code(text) or "[" in text else text.lower())
                for text in set(table[name])
            }
            columns[name] = [values[text] for text in table[name]]
    return columns, [f"{path}, line {line}" for line in table.index]
