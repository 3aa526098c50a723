"""The likelihood of a model's parameters given played games: planned, batched and differentiated."""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, closing
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from rsa_jax.errors import ComputeError, InputError
from rsa_jax.experiment.schema import plain_key
from rsa_jax.fitting.encoding import encode_games
from rsa_jax.fitting.model import Model
from rsa_jax.fitting.reading import Data, read_records
from rsa_jax.fitting.replaying import LEAST_CHANCE, Forecast, Played, Replayer
from rsa_jax.game.compiling import compiled
from rsa_jax.game.keys import seed_key
from rsa_jax.game.kinds import with_reasoners
from rsa_jax.inference.engine import Sharing
from rsa_jax.model.logspace import IMPOSSIBLE
from rsa_jax.runner.devices import Devices
from rsa_jax.runner.effort import STEP, Checked, check_effort, is_automatic, is_estimated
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
    def __init__(
        self, model: Model, data: Data, columns: Mapping[str, str] | None, seed: int, by: str | None = None
    ) -> None:
        if isinstance(seed, bool) or not isinstance(seed, int | np.integer) or not 0 <= seed < 2**63:
            raise InputError(f"seed = {seed!r} must be a whole number from 0 up")
        for name in model.free:
            if plain_key(name) == "repair_above" and name not in model.experiment.parameters:
                raise InputError(
                    f"a likelihood takes the requests as they were made, so fit {name} --to curves"
                )
        self.model, self.seed = model, int(seed)
        structure = Structure(model.experiment)
        records = read_records(data, columns or {}, model.experiment.swap_roles, by)
        self.encoded = encode_games(records, structure)
        self.scored, self.game = self.encoded.scored, self.encoded.places[0]
        #: The games that have a scored choice, and how many of them one batch has room for.
        self.games, self._most_games = np.arange(self.encoded.games), self.encoded.games
        self.structure = structure.for_known_trials(self.encoded.world, self.encoded.memory_shape)
        try_user_code(self.structure, check_values=False)
        #: How many times its starting effort a sampled engine takes.
        self.effort_factor = 1.0
        self.plan = self.plan_at(model.start)
        self.plan.check_time()

    def with_effort(self, effort: int) -> Likelihood:
        """The same likelihood, at this effort for the engine of its `plan`, and in proportion for others."""
        other = copy.copy(self)
        if self.plan.engine and self.plan.effort:
            effort = min(effort, max(self.plan.effort, self.plan.engine.most_effort))
            other.effort_factor *= effort / self.plan.effort
            other.plan = self.plan.with_effort(effort)
        return other

    def with_engine(self, name: str, effort_factor: float) -> Likelihood:
        """The same likelihood under this engine, at this many times its starting effort."""
        other, experiment = copy.copy(self), self.structure.experiment
        other.structure, other.effort_factor = copy.copy(self.structure), effort_factor
        other.structure.experiment = experiment.model_copy(update={"inference": name})
        return other

    def of_choices(self, scored: np.ndarray, most_games: int) -> Likelihood:
        """Of these choices alone, given all that came before. Groups with one `most_games` share a kernel."""
        other = copy.copy(self)
        other.scored, other._most_games = scored, most_games
        other.games = np.unique(self.game[scored.any(axis=1)])
        return other

    def check_effort[Answer](
        self,
        compute: Callable[[Likelihood], Answer],
        error: Callable[[Answer, Answer], float],
        most_tries: int | None = EFFORTS_TO_TRY,
    ) -> Checked[Answer]:
        """`compute`'s answer at a tolerable `error`, which is given that answer and a quarter effort's."""
        answer_at = cache(lambda effort: compute(self.with_effort(effort)))

        def answer(plan: Plan) -> Answer:
            # The cheaper one goes first, so that a search can start from it.
            if is_estimated(plan):
                answer_at(plan.effort // STEP)
            return answer_at(plan.effort)

        return check_effort(
            self.plan, answer, lambda fine, quarter: error(fine, answer_at(quarter.effort)), most_tries
        )

    def within_tolerance[Answer](
        self, compute: Callable[[Likelihood], Answer], total_of: Callable[[Answer], float]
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

    def plan_at(self, values: np.ndarray) -> Plan:
        """A plan that serves these values, and lets every free parameter move."""
        numbers = {name: np.array([value], float) for name, value in self.model.setting(values).items()}
        return self._plans(numbers, self.model.free)[0][0]

    def precision(self, plan: Plan | None = None) -> AbstractContextManager:
        """Float64 keeps small chances from rounding to none, if beliefs are exact and the device has it."""
        return jax.enable_x64(_in_float64(plan or self.plan))

    def scores(self, values: np.ndarray, games: np.ndarray | None = None) -> TrialScores:
        """Every record's forecast at these free parameters' values, with gradients if beliefs are exact."""
        kernel = compiled(
            _with_gradients, self.replayer(self.plan), () if self.plan.effort else self.model.free
        )
        forecast, gradients = self.by_record(
            self.plan, kernel, self.model.setting(values), seed_key(self.seed), games
        )
        return TrialScores(
            forecast._replace(log_chances=np.where(self.scored, forecast.log_chances, 0.0), options=None),
            np.where(self.scored[..., None], gradients, 0.0).sum(axis=1),
        )

    def option_log_chances(self, plan: Plan, values: np.ndarray, seed: int) -> np.ndarray:
        """[scored choice, option], for a sampled engine. Utterances and objects are padded to one width."""
        kernel = compiled(_with_gradients, self.replayer(plan), ())
        options = self.by_record(plan, kernel, self.model.setting(values), seed_key(seed))[0].options
        width = max(each.shape[1] for each in options)
        padded = np.stack([np.pad(each, [(0, 0), (0, width - each.shape[1])]) for each in options], axis=1)
        return np.log(np.maximum(padded[self.scored], LEAST_CHANCE))

    def by_record(
        self,
        plan: Plan,
        kernel: Callable[..., Any],
        numbers: Mapping[str, Any],
        key: Array,
        games: np.ndarray | None = None,
    ) -> Any:
        """A kernel's arrays for each record, with 0 for those of other games than were asked for."""
        games = self.games if games is None else games
        parts = _on_all_cores(
            lambda batch: kernel(_floats(numbers), batch, key), list(self.batches(plan, games)), plan
        )
        row = np.full(self.encoded.games, -1)
        row[games] = np.arange(len(games))

        def gather(*batches: np.ndarray) -> np.ndarray:
            values = np.concatenate(batches, dtype=float)[row[self.game], *self.encoded.places[1:]]
            values[row[self.game] < 0] = 0
            return values

        return jax.tree.map(gather, *parts)

    def by_game(self, settings: pd.DataFrame) -> np.ndarray:
        """[setting, game]: log likelihoods, with minus infinity where an observation has no chance."""
        return self.by_group(settings, np.where(self.scored, self.game[:, None], -1), self.encoded.games)

    def by_group(self, settings: pd.DataFrame, groups: np.ndarray, count: int) -> np.ndarray:
        """The same for any `count` groups, given the group of each record's two choices, or −1 for none."""
        numbers = {
            name: np.broadcast_to(value, (len(settings), *np.shape(value)))
            for name, value in self.model.numbers.items()
        } | {name: settings[name].to_numpy() for name in settings}
        plans, plan_of = self._plans(numbers)
        totals, in_place = np.zeros((len(settings), count)), self._in_place(groups + 1)

        def add_up(plan: Plan, task: tuple[np.ndarray, Played]) -> np.ndarray:
            some, batch = task
            own = _floats({name: values[some] for name, values in numbers.items()})
            # The padding of the last batch repeats a game, which must count once.
            games = len(set(batch.number.tolist()))
            log_chances = np.asarray(_over_settings(self.replayer(plan), own, batch, seed_key(self.seed)))[
                :, :games
            ]
            codes = in_place[batch.number[:games]].ravel()
            return np.array([np.bincount(codes, each.ravel(), count + 1)[1:] for each in log_chances])

        for number, plan in enumerate(plans):
            rows = np.flatnonzero(plan_of == number)
            padded = _padded_rows(rows, 1 if plan.effort else min(len(rows), MOST_SETTINGS))
            for batch in self.batches(plan):
                parts = _on_all_cores(partial(add_up, plan), [(some, batch) for some in padded], plan)
                totals[rows] += np.concatenate(parts)[: len(rows)]
        return np.where(totals < IMPOSSIBLE, -np.inf, totals)

    def total(self, values: Array) -> Array:
        """The log likelihood as a function that JAX can trace, and differentiate in forward mode."""
        numbers = _floats(self.model.numbers) | dict(zip(self.model.free, values, strict=True))
        batches = jax.tree.map(lambda *each: np.stack(each), *self.batches(self.plan))
        # The padding of the last batch repeats a game, which must count once.
        real = (np.arange(batches.number.size) < len(self.games)).reshape(*batches.number.shape, 1, 1, 1, 1)
        scored = self._in_place(self.scored)[batches.number] & real
        return _total(self.replayer(self.plan), numbers, batches, scored, seed_key(self.seed))

    def require_chances(self, scores: TrialScores) -> None:
        """Name the first observation that the model cannot have produced, or on which it fails."""
        records, log_chances = self.encoded.records, np.asarray(scores.forecast.log_chances)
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
        played, count = self.encoded.played, self._most_games
        cost = plan.engine.cost if plan.engine else plan.cost
        held = 2 * played.previous.shape[2] * cost.lexicons * cost.floats
        # Games share the making of a bank, which costs more than several of them at any size.
        room = min(64 * cost.lexicons, MOST_BANK_NUMBERS) if _shares_noise(plan) else 0
        most = int(np.clip(max(room, BATCH_NUMBERS) // held, 1, MOST_GAMES))
        for batch in _padded_rows(self.games if games is None else games, -(-count // -(-count // most))):
            yield jax.tree.map(lambda each: each[batch], played)  # noqa: B023

    def _plans(self, numbers: Numbers, free: tuple[str, ...] = ()) -> tuple[list[Plan], np.ndarray]:
        plans, plan_of = make_plans(self.structure, numbers, free)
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
        return Replayer(game, with_options=bool(plan.effort))

    def _in_place(self, of_choices: np.ndarray) -> np.ndarray:
        """Laid out as the script is, with 0 for its padding."""
        values = np.zeros((*self.encoded.played.previous.shape, 2), of_choices.dtype)
        values[self.encoded.places] = of_choices
        return values


def _on_all_cores(call: Callable[[Any], Any], items: list[Any], plan: Plan) -> list[Any]:
    if len(items) == 1:
        with jax.enable_x64(_in_float64(plan)):
            return [jax.device_get(call(items[0]))]
    with closing(Devices()) as devices:
        return devices.map(call, items, float64=_in_float64(plan))


def _in_float64(plan: Plan) -> bool:
    return not plan.effort and jax.default_backend() != "tpu"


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
