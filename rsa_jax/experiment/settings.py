"""The settings of a sweep, each checked. A plain run is a sweep of one setting."""

import math
from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rsa_jax import limits
from rsa_jax.errors import InputError, unknown
from rsa_jax.experiment.building import build_society, build_world, episode_shape
from rsa_jax.experiment.checks import applies, check_number, value_range
from rsa_jax.experiment.kinds import MEMBERS
from rsa_jax.experiment.lexicons import IMPLIED_PRIORS
from rsa_jax.experiment.loading import (
    TABLES,
    apply_changes,
    build,
    grid_labels,
    unless_unset,
)
from rsa_jax.experiment.schema import Experiment

#: Keys that describe the whole job, not one setting.
UNSWEEPABLE = (
    *TABLES,
    *IMPLIED_PRIORS,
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
            if name in self.levels and self.labels[name].dtype != object:
                numbers[name] = self.labels[name][self.codes[name][rows]]
            else:
                numbers[name] = np.broadcast_to(np.array(value, float), (len(rows), *np.shape(value)))
        return numbers


def row_count(columns: Mapping[str, Sized]) -> int:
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

    traced = [name for name in levels if name in experiment.numbers() and None not in levels[name]]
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
            for code in _doubtful(
                levels[name], np.unique(codes[name][rows]), value_range(structures[-1], name)
            ):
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


def _doubtful(levels: list[Any], codes: np.ndarray, bounds: tuple[float, float]) -> np.ndarray:
    """The codes of the levels that are not plainly within bounds. There may be a million."""
    if set(map(type, levels)) != {float}:
        return codes
    values = np.array(levels)[codes]
    return codes[~((bounds[0] <= values) & (values <= bounds[1]))]


def sweepable(experiment: Experiment) -> list[str]:
    scalars = [name for name, value in experiment.parameters.items() if not isinstance(value, list)]
    sizes = [f"kinds.{kind}.{key}" for kind in experiment.kinds for key in MEMBERS]
    keys = [name for name in Experiment.model_fields if name not in UNSWEEPABLE]
    return list(dict.fromkeys([*keys, *scalars, *experiment.nested(), *sizes]))


def _levels_and_codes(experiment: Experiment) -> tuple[dict[str, list[Any]], dict[str, np.ndarray]]:
    if experiment.grid_mode == "rows":
        limits.LISTED_VALUES.check(row_count(experiment.grid))
    else:
        limits.SETTINGS.check(math.prod(map(len, experiment.grid.values())))
        structural = [values for name, values in experiment.grid.items() if name not in experiment.numbers()]
        limits.STRUCTURES.check(math.prod(map(len, structural)))
    levels, codes = {}, {}
    for name, values in experiment.grid.items():
        if isinstance(experiment.parameters.get(name), list):
            raise InputError(f"grid: {name} is an array, and cannot be swept; sweep a number that scales it")
        if name in UNSWEEPABLE and name not in experiment.parameters:
            raise InputError(f"grid: {name} cannot be swept")
        if name not in sweepable(experiment):
            raise unknown("parameter", name, sweepable(experiment))
        if not values:
            raise InputError(f"grid: {name} has no values")
        levels[name], codes[name] = _distinct_values(experiment, name, values)
        if experiment.grid_mode == "product" and len(levels[name]) < len(values):
            raise InputError(f"grid: {name} has a value twice")
    if experiment.grid_mode == "product":
        mesh = np.meshgrid(*codes.values(), indexing="ij")
        codes = {name: axis.ravel() for name, axis in zip(codes, mesh, strict=True)}
    return levels, codes


def _distinct_values(
    experiment: Experiment, name: str, values: Sequence[Any]
) -> tuple[list[Any], np.ndarray]:
    """An axis's levels in the order of their first mention, and which one each value is."""
    is_real = experiment.is_real(name)
    if is_real and set(map(type, values)) <= {float, int}:
        reals, firsts, codes = np.unique(np.array(values, float), return_index=True, return_inverse=True)
        order = np.argsort(firsts)
        return reals[order].tolist(), np.argsort(order).astype(np.int32)[codes]
    found: dict[Any, tuple[int, Any]] = {}
    numbers = []
    for value in values:
        value = unless_unset(name, value)
        if isinstance(value, float | int) and not isinstance(value, bool):
            value = float(value) if is_real or not float(value).is_integer() else int(value)
        numbers.append(
            found.setdefault(id(value) if callable(value) else repr(value), (len(found), value))[0]
        )
    return [value for _, value in found.values()], np.array(numbers, np.int32)
