"""What is fitted: an experiment, its free parameters, and the ranges in which they are sought."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rsa_jax.errors import InputError, unknown
from rsa_jax.experiment.checks import applies, value_range
from rsa_jax.experiment.loading import load
from rsa_jax.experiment.schema import Experiment

RESULT_COLUMNS = ("log_likelihood", "chain", "draw", "divergent", "distance", "fits")
#: A limit this far out stands for none.
FAR = 1e3
#: Values keep this far from their limits, where gradients may not exist.
MARGIN = 1e-12


@dataclass(frozen=True)
class SearchSpace:
    """The free parameters' ranges. A search moves a point, asinh(values), so large values move by factors."""

    low: np.ndarray
    high: np.ndarray

    @property
    def lowest_point(self) -> np.ndarray:
        return self.point(self.low)

    @property
    def highest_point(self) -> np.ndarray:
        return self.point(self.high)

    def point(self, values: np.ndarray) -> np.ndarray:
        return np.arcsinh(values)

    def values(self, point: np.ndarray) -> np.ndarray:
        return np.clip(np.sinh(point), self.low + MARGIN, self.high - MARGIN)

    def inside(self, values: np.ndarray) -> np.ndarray:
        """The values, moved off any limit: there, a gradient may vanish or be enormous."""
        width = np.minimum(1, self.high - self.low)
        clear = (values > self.low + 1e-3 * width) & (values < self.high - 1e-3 * width)
        return np.where(clear, values, np.clip(values, self.low + 0.02 * width, self.high - 0.02 * width))


class Model:
    """An experiment with the parameters to fit. The others keep the experiment's values.

    A `lapse` replaces the experiment's own. `ranges` narrows where free
    parameters are sought.
    """

    def __init__(
        self,
        experiment: str | Path | Experiment,
        free: str | Iterable[str] = (),
        *,
        lapse: float | None = None,
        ranges: Mapping[str, tuple[float, float]] | None = None,
    ) -> None:
        self.experiment = load(experiment, **({} if lapse is None else {"lapse": lapse}))
        if self.experiment.grid or self.experiment.vary:
            raise InputError(
                "a fit takes one setting for all players, but the experiment has [grid] or [vary]"
            )
        self.numbers: dict[str, float | list] = self.experiment.numbers()
        self.free = tuple(name.strip() for name in (free.split(",") if isinstance(free, str) else free))
        for name in self.free:
            self.check_name(name)
            if self.free.count(name) > 1:
                raise InputError(f"{name} is free twice")
        self.ranges = dict(ranges or {})
        for name in self.ranges.keys() - set(self.free):
            raise InputError(f"{name} has a range but is not free")
        self.space = SearchSpace(*np.array([self._range(name) for name in self.free], float).reshape(-1, 2).T)

    @property
    def start(self) -> np.ndarray:
        return self.space.inside(np.array([self.numbers[name] for name in self.free], float))

    def check_name(self, name: str) -> None:
        scalars = [each for each, value in self.numbers.items() if not isinstance(value, list)]
        if name in self.numbers and name not in scalars:
            raise InputError(f"{name} is an array; give each number to be fitted a parameter of its own")
        if name not in scalars and name in Experiment.model_fields:
            raise InputError(f"{name} is not a continuous parameter; fit each of its values and compare them")
        if name not in scalars:
            raise unknown("parameter", name, scalars)
        if name in RESULT_COLUMNS:
            raise InputError(f"a fit's tables have a column named {name!r}; give your parameter another name")
        if not applies(self.experiment, name):
            raise InputError(f"{name} has no effect in this experiment")

    def limits(self, name: str) -> tuple[float, float]:
        return value_range(self.experiment, name)

    def setting(self, values: Iterable[float]) -> dict[str, float | list]:
        """All the numbers, with these values for the free ones."""
        return self.numbers | dict(zip(self.free, values, strict=True))

    def _range(self, name: str) -> tuple[float, float]:
        least, most = self.limits(name)
        try:
            low, high = map(float, self.ranges.get(name, (least, most)))
        except TypeError, ValueError:
            raise InputError(f"the range of {name} must be two numbers, low and high") from None
        if not least <= low < high <= most:
            raise InputError(f"the range of {name} must rise, and lie within {least:.4g} to {most:.4g}")
        return low, high
