"""The likelihood of a model's parameters given played games: planned, chunked and differentiated."""

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from rsa_jax.errors import ComputeError, InputError
from rsa_jax.fitting.encoding import encode_games
from rsa_jax.fitting.model import LAPSE, Model
from rsa_jax.fitting.reading import Data, read_records
from rsa_jax.fitting.replaying import Forecast, Played, Replayer
from rsa_jax.game.agents import Agent, Reasoner
from rsa_jax.game.dice import seed_key
from rsa_jax.game.loop import Game
from rsa_jax.game.schedule import Schedule
from rsa_jax.inference.filtering import GaussianFilter
from rsa_jax.model.logspace import IMPOSSIBLE
from rsa_jax.runner.compiling import compiled
from rsa_jax.runner.methods import Method, choose_methods
from rsa_jax.runner.plan import Plan
from rsa_jax.runner.preflight import try_user_code
from rsa_jax.runner.structure import Structure
from rsa_jax.runner.theories import build_theory

#: The engines whose likelihood, under fixed random numbers, is smooth in the parameters.
SMOOTH = ("none", "enumerate", "bank", "filter")
FILTER_POINTS = 16
#: An approximate engine is checked against this many times its effort.
FINER = 4
#: An unset effort climbs a ladder of this many rungs, each `FINER` than the last, and none above the most.
RUNGS = 3
MOST_EFFORT = 2**18
#: A chunk holds about this many numbers of belief, and at most this many games or settings.
CHUNK_NUMBERS = 2**17
MOST_BANK_NUMBERS = 2**23
MOST_GAMES = 128
MOST_SETTINGS = 16


class Kernel(NamedTuple):
    """What a compilation depends on, besides shapes."""

    replayer: Replayer
    lapses: bool

    def __call__(self, numbers: Mapping[str, Array], played: Played, seed: Array) -> Forecast:
        return self.replayer.games(numbers, numbers[LAPSE] * self.lapses, played, seed)

    def with_slopes(self, free: tuple[str, ...]) -> Callable[..., tuple[Forecast, Array]]:
        return compiled(_with_slopes, self, free)


class Scores(NamedTuple):
    """By record. Records of games that were not asked for, and choices that are not scored, hold 0."""

    forecast: Forecast
    #: The slope of each record's log chance in each free parameter.
    slopes: np.ndarray

    @property
    def total(self) -> float:
        """Minus infinity if an observation has no chance, or the model gave NaN."""
        total = float(self.forecast.log_chances.sum())
        return total if total > IMPOSSIBLE else -np.inf


class Likelihood:
    def __init__(self, model: Model, data: Data, columns: Mapping[str, str] | None, seed: int) -> None:
        if isinstance(seed, bool) or not isinstance(seed, int | np.integer) or not 0 <= seed < 2**63:
            raise InputError(f"seed = {seed!r} must be a whole number from 0 up")
        self.model, self.seed = model, int(seed)
        self.structure = structure = Structure(model.experiment)
        self.layout = encode_games(read_records(data, columns or {}, model.experiment.swap_roles), structure)
        self.scored, self.game = self.layout.scored, self.layout.places[0]
        structure.world, structure.horizon = self.layout.world, self.layout.horizon
        structure.society = dataclasses.replace(structure.society, episodes=structure.horizon.episodes)
        try_user_code(structure, check_values=False)
        #: Its place on the ladder of efforts; None for the effort that a simulation would start with.
        self.rung: int | None = None
        self.use_method_at(model.start)

    def use_method_at(self, values: np.ndarray) -> None:
        self._values, self.method = values, self.method_at(values)
        self.kernel = self._kernel(self.method)

    def at_rung(self, rung: int) -> "Likelihood":
        other = copy.copy(self)
        other.rung = rung
        other.use_method_at(self._values)
        return other

    @property
    def smooth(self) -> bool:
        return self.method.engine in SMOOTH

    @property
    def exact(self) -> bool:
        return not self.method.effort

    @property
    def automatic(self) -> bool:
        """Whether the engine is approximate, and its effort ours to choose."""
        return not self.exact and self.model.experiment.effort is None

    def method_at(self, values: np.ndarray) -> Method:
        """A method that serves these values, and lets every free parameter move."""
        numbers = {name: np.array([value], float) for name, value in self.model.setting(values).items()}
        method, free = self._methods(numbers)[0][0], self.model.free
        return method._replace(
            guesses=method.guesses or "epsilon" in free,
            fades=method.fades or "discount" in free,
            leaning=method.leaning or "bias" in free,
        )

    def precision(self, method: Method | None = None) -> AbstractContextManager:
        """Float64 keeps small chances from rounding to none, where the engine and the device allow it."""
        return jax.enable_x64((method or self.method).engine in SMOOTH and jax.default_backend() != "tpu")

    def scores(self, values: np.ndarray, games: np.ndarray | None = None) -> Scores:
        """Every record's forecast at these values of the free parameters, with slopes where they exist."""
        free = self.model.free if self.smooth else ()
        with self.precision():
            numbers = _floats(self.model.setting(values))
            key = seed_key(self.seed)
            chunks = self.chunks(self.method, games)
            parts = [self.kernel.with_slopes(free)(numbers, chunk, key) for chunk in chunks]
            forecast, slopes = self._by_record(parts, games)
        return Scores(
            forecast._replace(log_chances=np.where(self.scored, forecast.log_chances, 0.0)),
            np.where(self.scored[..., None], slopes, 0.0).sum(axis=1),
        )

    def by_game(self, settings: pd.DataFrame) -> np.ndarray:
        """[setting, game]: log likelihoods, with minus infinity where an observation has no chance."""
        count = len(settings)
        numbers = {
            name: np.broadcast_to(value, (count, *np.shape(value)))
            for name, value in self.model.numbers.items()
        } | {name: settings[name].to_numpy() for name in settings}
        methods, which = self._methods(numbers)
        totals, scored = np.zeros((count, self.layout.games)), self._scored_in_place()
        for number, method in enumerate(methods):
            kernel, rows = self._kernel(method), np.flatnonzero(which == number)
            width = min(len(rows), MOST_SETTINGS if method.engine in ("none", "enumerate") else 1)
            with self.precision(method):
                for batch in _batches(rows, width):
                    own = _floats({name: values[batch] for name, values in numbers.items()})
                    for chunk in self.chunks(method):
                        log_chances = _over_settings(kernel, own, chunk, seed_key(self.seed))
                        counted = np.where(scored[chunk.number], log_chances, 0.0)
                        totals[np.ix_(batch, chunk.number)] = counted.sum(axis=(2, 3, 4, 5), dtype=float)
        return np.where(totals < IMPOSSIBLE, -np.inf, totals)

    def total(self, values: Array) -> Array:
        """The log likelihood as a function that JAX can trace, and differentiate in forward mode."""
        numbers = _floats(self.model.numbers) | dict(zip(self.model.free, values, strict=True))
        chunks = jax.tree.map(lambda *each: np.stack(each), *self.chunks(self.method))
        # The padding of the last chunk repeats a game, which must count once.
        real = (np.arange(chunks.number.size) < self.layout.games).reshape(*chunks.number.shape, 1, 1, 1, 1)
        scored = self._scored_in_place()[chunks.number] & real
        return _total(self.kernel, numbers, chunks, scored, seed_key(self.seed))

    def require_chances(self, scores: Scores) -> None:
        """Name the first observation that the model cannot have produced, or on which it fails."""
        records, log_chances = self.layout.records, scores.forecast.log_chances
        failed = np.isnan(log_chances).any(axis=1)
        if failed.any():
            raise ComputeError(str(records.blame(records.rows.index[failed][0], "the model gives NaN here")))
        for record, player in np.argwhere(log_chances < IMPOSSIBLE)[:1]:
            name = ("utterance", "response")[player]
            raise records.blame(
                records.rows.index[record],
                f"the model gives the {name} {records.rows[name].iloc[record]!r} no chance; "
                "allow for slips with a lapse, fixed or free",
            )

    def chunks(self, method: Method, games: np.ndarray | None = None) -> Iterator[Played]:
        """Batches of one size, whichever games are asked for, so that all share one compilation."""
        played, count = self.layout.played, self.layout.games
        held = Plan(self.structure, method).lexicons * 2 * played.previous.shape[2]
        if method.engine not in ("none", "enumerate", "bank"):
            held *= 2 * np.prod(self.layout.world.shape)
        # Games share the making of a bank, which costs more than several of them at any size.
        room = min(64 * method.effort, MOST_BANK_NUMBERS) if method.engine == "bank" else 0
        room = max(room, CHUNK_NUMBERS)
        most = int(np.clip(room // held, 1, MOST_GAMES))
        for batch in _batches(np.arange(count) if games is None else games, -(-count // -(-count // most))):
            yield jax.tree.map(lambda each: each[batch], played)  # noqa: B023

    def _methods(self, numbers: Mapping[str, np.ndarray]) -> tuple[list[Method], np.ndarray]:
        if self.model.engine == "filter":
            effort = self.model.experiment.effort or FILTER_POINTS
            guesses, fades = bool(numbers["epsilon"].any()), bool((numbers["discount"] < 1).any())
            methods = [Method("filter", effort, guesses=guesses, fades=fades)]
            which = np.zeros(len(numbers[LAPSE]), int)
        else:
            methods, which = choose_methods(self.structure, numbers)
        # Relabelling guards against float32's rounding, which an exact replay does not suffer.
        return [
            each._replace(relabel=each.engine == "bank", effort=self._on_ladder(each)) for each in methods
        ], which

    def _on_ladder(self, method: Method) -> int:
        effort, highest_start = method.effort, MOST_EFFORT // FINER ** (RUNGS - 1)
        if self.rung is None:
            return effort
        if self.model.experiment.effort is None:
            effort = highest_start if method.engine == "bank" else min(effort, highest_start)
        return effort * FINER**self.rung

    def _kernel(self, method: Method) -> Kernel:
        experiment = self.structure.experiment
        built_in = experiment.agent == "rsa" and experiment.likelihood is None
        learns = built_in and experiment.learn_from != "response"
        game = Game(
            agent=self._agent(method),
            schedule=Schedule.of_known_trials(self.layout.world, self.layout.horizon.trials),
            horizon=self.layout.horizon,
            tile=self.layout.played.previous.shape[2],
            feedback=experiment.feedback,
            hidden_from=self.structure.hidden_from,
            record=("probabilities",),
            learns_unanswered=learns,
        )
        return Kernel(Replayer(game), self.model.lapses)

    def _agent(self, method: Method) -> Agent:
        structure, horizon = self.structure, self.layout.horizon
        if method.engine != "filter":
            return Plan(structure, method).agent(horizon)
        if structure.experiment.agent != "rsa" or not hasattr(structure.sites.prior, "scales"):
            raise InputError("the engine 'filter' needs an RSA agent with the prior 'gaussian' or 'beta'")
        if horizon.remembers or horizon.hidden:
            raise InputError("the engine 'filter' needs games of one episode, and built-in decision rules")
        if method.effort % 2 or method.effort < 4:
            raise InputError("the engine 'filter' needs an even effort of 4 or more")
        theory = build_theory(structure.experiment, structure.world, method.guesses, method.fades)
        return Reasoner(theory, GaussianFilter(theory, structure.sites, method.effort), horizon)

    def _scored_in_place(self) -> np.ndarray:
        scored = np.zeros((*self.layout.played.previous.shape, 2), bool)
        scored[self.layout.places] = self.scored
        return scored

    def _by_record(self, parts: list[Any], games: np.ndarray | None) -> Any:
        row = np.full(self.layout.games, -1)
        row[slice(None) if games is None else games] = np.arange(len(row) if games is None else len(games))

        def gather(*chunks: np.ndarray) -> np.ndarray:
            values = np.concatenate(chunks, dtype=float)[row[self.game], *self.layout.places[1:]]
            values[row[self.game] < 0] = 0
            return values

        return jax.tree.map(gather, *jax.device_get(parts))


def _with_slopes(
    kernel: Kernel, free: tuple[str, ...], numbers: dict[str, Array], played: Played, seed: Array
) -> tuple[Forecast, Array]:
    def log_chances(values: Array) -> tuple[Array, Forecast]:
        forecast = kernel(numbers | dict(zip(free, values, strict=True)), played, seed)
        return forecast.log_chances, forecast

    if not free:
        forecast = kernel(numbers, played, seed)
        return forecast, jnp.zeros((*forecast.log_chances.shape, 0))
    # Forward mode needs no tape, passes through loops of unknown length, and gives each trial's own slopes.
    return jax.jacfwd(log_chances, has_aux=True)(jnp.stack([numbers[name] for name in free]))[::-1]


def _over_settings(kernel: Kernel, numbers: dict[str, Array], played: Played, seed: Array) -> Array:
    if len(numbers[LAPSE]) > 1:
        return compiled(_side_by_side, kernel)(numbers, played, seed)
    # A lone setting shares its compilation with `scores`.
    alone = _floats({name: values[0] for name, values in numbers.items()})
    return kernel.with_slopes(())(alone, played, seed)[0].log_chances[None]


def _side_by_side(kernel: Kernel, numbers: dict[str, Array], played: Played, seed: Array) -> Array:
    return jax.vmap(lambda own: kernel(own, played, seed).log_chances)(numbers)


@partial(jax.jit, static_argnums=0)
def _total(kernel: Kernel, numbers: dict[str, Array], chunks: Played, scored: Array, seed: Array) -> Array:
    log_chances = jax.lax.map(lambda played: kernel(numbers, played, seed).log_chances, chunks)
    return jnp.where(scored, log_chances, 0.0).sum()


def _floats(numbers: Mapping[str, Any]) -> dict[str, Any]:
    return {name: np.asarray(value, float) for name, value in numbers.items()}


def _batches(items: np.ndarray, size: int) -> np.ndarray:
    """Rows of `size` items; the last item pads the last row."""
    return np.pad(items, (0, -len(items) % size), mode="edge").reshape(-1, size)
