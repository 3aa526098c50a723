"""The likelihood of a model's parameters given played games: planned, batched and differentiated."""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from rsa_jax.errors import ComputeError, InputError
from rsa_jax.fitting.encoding import encode_games
from rsa_jax.fitting.model import FITTING_ENGINES, Model
from rsa_jax.fitting.reading import Data, read_records
from rsa_jax.fitting.replaying import Forecast, Played, Replayer
from rsa_jax.game.compiling import compiled
from rsa_jax.game.keys import seed_key
from rsa_jax.game.kinds import with_reasoners
from rsa_jax.inference.engine import Sharing
from rsa_jax.model.logspace import IMPOSSIBLE
from rsa_jax.runner.effort import STEP, Answer, Checked, check_effort, is_automatic, is_estimated
from rsa_jax.runner.kinds import make_plans
from rsa_jax.runner.plan import Numbers, Plan
from rsa_jax.runner.preflight import try_user_code
from rsa_jax.runner.structure import Structure

#: A fit can afford an engine's greatest efforts, and needs them: noise biases its estimates.
EFFORTS_TO_TRY = 3
#: A batch holds about this many numbers of belief, and at most this many games or settings.
BATCH_NUMBERS = 2**17
MOST_BANK_NUMBERS = 2**23
MOST_GAMES = 128
MOST_SETTINGS = 16


class TrialScores(NamedTuple):
    """By record. Records of games that were not asked for, and choices that are not scored, hold 0."""

    forecast: Forecast
    #: The gradient of each record's log chance in each free parameter.
    gradients: np.ndarray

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
        structure = Structure(model.experiment)
        records = read_records(data, columns or {}, model.experiment.swap_roles)
        self.encoded = encode_games(records, structure)
        self.scored, self.game = self.encoded.scored, self.encoded.places[0]
        self.structure = structure.for_known_trials(self.encoded.world, self.encoded.memory_shape)
        try_user_code(self.structure, check_values=False)
        #: How many times its starting effort a sampled engine takes.
        self.effort_factor = 1.0
        self.plan = self.plan_at(model.start)
        self.plan.check_time()

    def with_effort(self, effort: int) -> "Likelihood":
        """The same likelihood, at this effort for the engine of its `plan`, and in proportion for others."""
        other = copy.copy(self)
        if self.plan.engine and self.plan.effort:
            effort = min(effort, max(self.plan.effort, self.plan.engine.most_effort))
            other.effort_factor *= effort / self.plan.effort
            other.plan = self.plan.with_effort(effort)
        return other

    def check_effort(
        self, compute: Callable[["Likelihood"], Answer], error: Callable[[Answer, Answer], float]
    ) -> Checked[Answer]:
        """`compute`'s answer at a tolerable `error`, which is given that answer and a quarter effort's."""
        answer_at = cache(lambda effort: compute(self.with_effort(effort)))

        def answer(plan: Plan) -> Answer:
            # The cheaper one goes first, so that a search can start from it.
            if is_estimated(plan):
                answer_at(plan.effort // STEP)
            return answer_at(plan.effort)

        return check_effort(
            self.plan, answer, lambda fine, quarter: error(fine, answer_at(quarter.effort)), EFFORTS_TO_TRY
        )

    def within_tolerance(
        self, compute: Callable[["Likelihood"], Answer], total_of: Callable[[Answer], float]
    ) -> Answer:
        """The answer at an effort whose noise moves a trial's log likelihood by less than the tolerance."""
        if not is_automatic(self.plan):
            return compute(self)
        trials = self.scored[:, 0].sum()
        checked = self.check_effort(
            compute, lambda fine, coarse: abs(total_of(fine) - total_of(coarse)) / trials
        )
        if not checked.within_tolerance:
            raise ComputeError(f"no likelihood: {checked.complaint}")
        return checked.answer

    @property
    def has_gradients(self) -> bool:
        return _has_gradients(self.plan)

    def plan_at(self, values: np.ndarray) -> Plan:
        """A plan that serves these values, and lets every free parameter move."""
        numbers = {name: np.array([value], float) for name, value in self.model.setting(values).items()}
        return self._plans(numbers, self.model.free)[0][0]

    def precision(self, plan: Plan | None = None) -> AbstractContextManager:
        """Float64 keeps small chances from rounding to none, where the engine and the device allow it."""
        return jax.enable_x64(_has_gradients(plan or self.plan) and jax.default_backend() != "tpu")

    def scores(self, values: np.ndarray, games: np.ndarray | None = None) -> TrialScores:
        """Every record's forecast at these values of the free parameters, with gradients where they exist."""
        free = self.model.free if self.has_gradients else ()
        with self.precision():
            numbers = _floats(self.model.setting(values))
            key = seed_key(self.seed)
            kernel = compiled(_with_gradients, self.replayer(self.plan), free)
            batches = self.batches(self.plan, games)
            parts = [kernel(numbers, batch, key) for batch in batches]
            forecast, gradients = self._by_record(parts, games)
        return TrialScores(
            forecast._replace(log_chances=np.where(self.scored, forecast.log_chances, 0.0)),
            np.where(self.scored[..., None], gradients, 0.0).sum(axis=1),
        )

    def by_game(self, settings: pd.DataFrame) -> np.ndarray:
        """[setting, game]: log likelihoods, with minus infinity where an observation has no chance."""
        count = len(settings)
        numbers = {
            name: np.broadcast_to(value, (count, *np.shape(value)))
            for name, value in self.model.numbers.items()
        } | {name: settings[name].to_numpy() for name in settings}
        plans, plan_of = self._plans(numbers)
        totals, scored = np.zeros((count, self.encoded.games)), self._scored_in_place()
        for number, plan in enumerate(plans):
            replayer, rows = self.replayer(plan), np.flatnonzero(plan_of == number)
            with self.precision(plan):
                for some in _padded_rows(rows, 1 if plan.effort else min(len(rows), MOST_SETTINGS)):
                    own = _floats({name: values[some] for name, values in numbers.items()})
                    for batch in self.batches(plan):
                        log_chances = _over_settings(replayer, own, batch, seed_key(self.seed))
                        counted = np.where(scored[batch.number], log_chances, 0.0)
                        totals[np.ix_(some, batch.number)] = counted.sum(axis=(2, 3, 4, 5), dtype=float)
        return np.where(totals < IMPOSSIBLE, -np.inf, totals)

    def total(self, values: Array) -> Array:
        """The log likelihood as a function that JAX can trace, and differentiate in forward mode."""
        numbers = _floats(self.model.numbers) | dict(zip(self.model.free, values, strict=True))
        batches = jax.tree.map(lambda *each: np.stack(each), *self.batches(self.plan))
        # The padding of the last batch repeats a game, which must count once.
        real = (np.arange(batches.number.size) < self.encoded.games).reshape(
            *batches.number.shape, 1, 1, 1, 1
        )
        scored = self._scored_in_place()[batches.number] & real
        return _total(self.replayer(self.plan), numbers, batches, scored, seed_key(self.seed))

    def require_chances(self, scores: TrialScores) -> None:
        """Name the first observation that the model cannot have produced, or on which it fails."""
        records, log_chances = self.encoded.records, scores.forecast.log_chances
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

    def batches(self, plan: Plan, games: np.ndarray | None = None) -> Iterator[Played]:
        """Batches of one size, whichever games are asked for, so that all share one compilation."""
        played, count = self.encoded.played, self.encoded.games
        cost = plan.engine.cost if plan.engine else plan.cost
        held = 2 * played.previous.shape[2] * cost.lexicons * cost.floats
        # Games share the making of a bank, which costs more than several of them at any size.
        room = min(64 * cost.lexicons, MOST_BANK_NUMBERS) if _shares_noise(plan) else 0
        most = int(np.clip(max(room, BATCH_NUMBERS) // held, 1, MOST_GAMES))
        for batch in _padded_rows(
            np.arange(count) if games is None else games, -(-count // -(-count // most))
        ):
            yield jax.tree.map(lambda each: each[batch], played)  # noqa: B023

    def _plans(self, numbers: Numbers, free: tuple[str, ...] = ()) -> tuple[list[Plan], np.ndarray]:
        plans, plan_of = make_plans(self.structure, numbers, free, FITTING_ENGINES[self.model.engine])
        return [self._adapted(plan) for plan in plans], plan_of

    def _adapted(self, plan: Plan) -> Plan:
        if plan.engine and plan.effort:
            most = max(plan.effort, plan.engine.most_effort)
            plan = plan.with_effort(min(round(self.effort_factor * plan.effort), most))
        if not _shares_noise(plan):
            # Here relabelling would only guard against float32's rounding, which a replay does not suffer.
            plan = replace(plan, agent=with_reasoners(plan.agent, partial(replace, symmetries=None)))
        return plan

    def replayer(self, plan: Plan) -> Replayer:
        experiment = self.structure.experiment
        built_in = experiment.agent == "rsa" and experiment.likelihood is None
        game = replace(
            plan.game,
            sharing=Sharing.EVERYONE,
            pairs_at_once=self.encoded.played.previous.shape[2],
            post_test=False,
            record=("probabilities",),
            learns_unanswered=built_in and experiment.learn_from != "response",
        )
        return Replayer(game)

    def _scored_in_place(self) -> np.ndarray:
        scored = np.zeros((*self.encoded.played.previous.shape, 2), bool)
        scored[self.encoded.places] = self.scored
        return scored

    def _by_record(self, parts: list[Any], games: np.ndarray | None) -> Any:
        row = np.full(self.encoded.games, -1)
        row[slice(None) if games is None else games] = np.arange(len(row) if games is None else len(games))

        def gather(*batches: np.ndarray) -> np.ndarray:
            values = np.concatenate(batches, dtype=float)[row[self.game], *self.encoded.places[1:]]
            values[row[self.game] < 0] = 0
            return values

        return jax.tree.map(gather, *jax.device_get(parts))


def _has_gradients(plan: Plan) -> bool:
    return all(engine.has_gradients for engine in plan.engines)


def _shares_noise(plan: Plan) -> bool:
    return any(engine.sharing is Sharing.RELABELLED for engine in plan.engines)


def _with_gradients(
    replayer: Replayer, free: tuple[str, ...], numbers: dict[str, Array], played: Played, seed: Array
) -> tuple[Forecast, Array]:
    def log_chances(values: Array) -> tuple[Array, Forecast]:
        forecast = replayer.games(numbers | dict(zip(free, values, strict=True)), played, seed)
        return forecast.log_chances, forecast

    if not free:
        forecast = replayer.games(numbers, played, seed)
        return forecast, jnp.zeros((*forecast.log_chances.shape, 0))
    # Forward mode needs no tape, passes through loops of unknown length, and gives each trial's own gradient.
    gradients, forecast = jax.jacfwd(log_chances, has_aux=True)(jnp.stack([numbers[name] for name in free]))
    return forecast, gradients


def _over_settings(replayer: Replayer, numbers: dict[str, Array], played: Played, seed: Array) -> Array:
    if len(numbers["alpha"]) > 1:
        return compiled(_side_by_side, replayer)(numbers, played, seed)
    # A lone setting shares its compilation with `scores`.
    alone = _floats({name: values[0] for name, values in numbers.items()})
    forecast, _ = compiled(_with_gradients, replayer, ())(alone, played, seed)
    return forecast.log_chances[None]


def _side_by_side(replayer: Replayer, numbers: dict[str, Array], played: Played, seed: Array) -> Array:
    return jax.vmap(lambda own: replayer.games(own, played, seed).log_chances)(numbers)


@partial(jax.jit, static_argnums=0)
def _total(
    replayer: Replayer, numbers: dict[str, Array], batches: Played, scored: Array, seed: Array
) -> Array:
    log_chances = jax.lax.map(lambda played: replayer.games(numbers, played, seed).log_chances, batches)
    return jnp.where(scored, log_chances, 0.0).sum()


def _floats(numbers: Mapping[str, Any]) -> dict[str, Any]:
    return {name: np.asarray(value, float) for name, value in numbers.items()}


def _padded_rows(items: np.ndarray, size: int) -> np.ndarray:
    """Rows of `size` items; the last item pads the last row."""
    return np.pad(items, (0, -len(items) % size), mode="edge").reshape(-1, size)
