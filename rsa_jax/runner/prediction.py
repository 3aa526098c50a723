"""What one agent would do next, at each setting of a grid."""

import math
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import replace
from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rsa_jax.errors import OK, InputError
from rsa_jax.experiment.code import import_user_code
from rsa_jax.experiment.schema import Experiment
from rsa_jax.experiment.settings import Settings
from rsa_jax.game.agents import AgentState, Reasoner
from rsa_jax.game.compiling import compiled
from rsa_jax.game.keys import RandomKeys, Use, seed_key
from rsa_jax.game.loop import Game, Loop, rows_of
from rsa_jax.game.script import Script
from rsa_jax.game.state_table import in_calls
from rsa_jax.inference.engine import Engine, Meeting, Pooling
from rsa_jax.model.meanings import Params
from rsa_jax.model.rules import with_lapse
from rsa_jax.registry import ENGINES
from rsa_jax.runner.devices import Devices, in_float32, in_float64
from rsa_jax.runner.effort import DEGENERATE_ESS, Checked, check_effort, is_automatic
from rsa_jax.runner.history import ScriptedHistory, script_history
from rsa_jax.runner.kinds import make_plans
from rsa_jax.runner.plan import Numbers, Plan
from rsa_jax.runner.preflight import try_user_code
from rsa_jax.runner.question import AgentTables, Answers, Question
from rsa_jax.runner.structure import Structure

#: One answer can afford an engine's greatest efforts.
EFFORTS_TO_TRY = 2
#: A history that leaves fewer effective lexicons than this needs more effort, or another engine.
LEAST_ESS = 50
#: Exact settings go side by side until their tables have this many cells.
CELLS_AT_ONCE = 2**16
DIVERGED = "the model diverged or gave NaN on this history"

#: An agent's tables, and the effective size of its sample.
Found = tuple[AgentTables, float]


def answer(experiment: Experiment, settings: Settings, question: Question) -> list[Answers]:
    user_code = import_user_code(experiment)
    answers: list[Answers] = []
    for each, rows in zip(settings.structures, settings.rows_by_structure(), strict=True):
        history, numbers = script_history(Structure(each, user_code), question), settings.numbers(rows)
        try_user_code(history.structure, check_values=len(settings) == 1)
        plans, plan_of = make_plans(history.structure, numbers)
        for number, plan in enumerate(plans):
            own = np.flatnonzero(plan_of == number)
            some = numbers if len(plans) == 1 else {name: values[own] for name, values in numbers.items()}
            answers += (_sampled if plan.effort else _exact)(history, plan, some, rows[own])
    return answers


def _exact(history: ScriptedHistory, plan: Plan, numbers: Numbers, rows: np.ndarray) -> Iterator[Answers]:
    """All settings together. Float64 is cheap here, and keeps ties tied at any alpha."""
    world, key = history.structure.world, seed_key(history.structure.experiment.seed)
    at_once = int(
        np.clip(CELLS_AT_ONCE // (plan.cost.lexicons * world.cells * len(world.contexts)), 1, len(rows))
    )
    kernel, plan = compiled(_think_side_by_side, _game(history, plan)), replace(plan, float64=True)

    def call(some: np.ndarray) -> AgentTables:
        with in_float64(on_host=True):
            params = plan.params({name: values[some] for name, values in numbers.items()})
            return kernel(params, key, history.script, history.meeting)

    if len(rows) == 1:
        tables = jax.device_get(call(np.zeros(1, int)))
    else:
        with closing(Devices()) as devices:
            tables = in_calls(call, np.arange(len(rows)), at_once, devices.map)
    failed = np.isnan(tables.speaker.sum(axis=(1, 2)) + tables.listener.sum(axis=(1, 2)))
    for status, among in ((OK, ~failed), (DIVERGED, failed)):
        if among.any():
            own = tables if among.all() else jax.tree.map(lambda each: each[among], tables)  # noqa: B023
            yield Answers(rows[among], world, history.communities, own, status, plan.engine_name, 0, 0.0)


def _sampled(history: ScriptedHistory, _: Plan, numbers: Numbers, rows: np.ndarray) -> Iterator[Answers]:
    """Each setting finds its own effort."""
    for place in range(len(rows)):
        checked = _checked(history, {name: values[place : place + 1] for name, values in numbers.items()})
        (tables, ess), plan = checked.answer, checked.plan
        status = OK if checked.within_tolerance else checked.complaint
        if ess < DEGENERATE_ESS or checked.error == math.inf:
            status = "the sample of lexicons degenerated on this history; raise effort"
        if np.isnan(tables.speaker).any() or np.isnan(tables.listener).any():
            status = DIVERGED
        tables = jax.tree.map(lambda each: each[None], tables)
        facts = status, plan.engine_name, plan.effort, checked.error
        yield Answers(rows[place : place + 1], history.structure.world, history.communities, tables, *facts)


def _checked(history: ScriptedHistory, numbers: Numbers) -> Checked[Found]:
    structure = history.structure

    @cache
    def find(plan: Plan) -> Found:
        with in_float32():
            params = plan.params({name: values[0] for name, values in numbers.items()})
            kernel = compiled(_think, _game(history, plan))
            found = kernel(params, seed_key(structure.experiment.seed), history.script, history.meeting)
        tables, ess = jax.tree.map(lambda each: np.asarray(each, float), found)
        # Where nothing is pooled, a stranger owes nothing to the history, however thin it left the sample.
        unpooled = plan.engine is not None and plan.engine.pooling is Pooling.NONE
        return (
            tables,
            math.inf if unpooled and history.meeting.slot == structure.memory_shape.episodes else ess,
        )

    def error(found: Found, quarter: Plan) -> float:
        fine, ess = found
        if ess < LEAST_ESS:
            return math.inf
        coarse = find(quarter)[0]
        # Noise halves at four times the effort.
        return (
            max(np.abs(fine.speaker - coarse.speaker).max(), np.abs(fine.listener - coarse.listener).max())
            / 2
        )

    def check(engines: Mapping[str, type[Engine] | str]) -> Checked[Found]:
        (plan,), _ = make_plans(structure, numbers, engines=engines)
        if not is_automatic(plan):  # A second answer would cost as much again, and decide nothing.
            return Checked(find(plan), plan, math.nan, True)
        return check_effort(plan, find, error, EFFORTS_TO_TRY)

    untried = dict(ENGINES)
    checked = check(untried)
    with suppress(InputError):  # Raised once no other engine serves.
        while checked.error == math.inf and structure.experiment.inference == "auto":
            del untried[checked.plan.engine_name]
            checked = check(untried)
    return checked


def _game(history: ScriptedHistory, plan: Plan) -> Game:
    structure = history.structure
    feedback = structure.experiment.feedback
    return Game(
        plan.agent,
        structure.schedule,
        structure.memory_shape,
        feedback=feedback,
        one_observer=True,
        lapses=plan.lapses,
    )


def _think_side_by_side(
    game: Game, params: Params, key: Array, script: Script | None, meeting: Meeting
) -> AgentTables:
    return jax.vmap(lambda own: _think(game, own, key, script, meeting)[0])(params)


def _think(
    game: Game, params: Params, key: Array, script: Script | None, meeting: Meeting
) -> tuple[AgentTables, Array]:
    agent, world, keys = game.agent, game.schedule.world, RandomKeys(key, 0)
    precomputed, context = agent.precompute(params, key), jnp.int32(0)
    targets, utterances = jnp.arange(len(world.objects)), jnp.arange(len(world.utterances))

    def think(state: AgentState) -> tuple[AgentTables, Array]:
        if script is not None:
            loop = Loop(game, params, script, keys, precomputed)
            state = rows_of(loop.play(jax.tree.map(lambda each: each[None], state))[0], 0)
        ess, state = agent.ess(state), agent.meet(precomputed, state, meeting)
        speak, listen = (
            partial(each, precomputed, state, context=context) for each in (agent.speak, agent.listen)
        )
        lapse = params["lapse"] if game.lapses else None
        tables = AgentTables(
            with_lapse(jax.nn.softmax(jax.vmap(speak)(targets)), lapse, True),
            with_lapse(jax.nn.softmax(jax.vmap(listen)(utterances)), lapse, world.in_context[0]),
        )
        if isinstance(agent, Reasoner):
            tables = tables._replace(
                literal=agent.literal_listener(precomputed, state, context),
                lexicon=agent.mean_lexicon(precomputed, state),
                informativity=agent.informativity(precomputed, state, context),
                membership=agent.membership(precomputed, state) if game.memory_shape.hidden else None,
            )
        return tables, ess

    start = agent.start(params, keys.key(Use.AGENT, 0), jnp.int32(0))
    if not isinstance(agent, Reasoner) or agent.symmetries is None:
        return think(start)
    # The mean over relabellings treats interchangeable words exactly alike.
    relabellings = jnp.arange(min(64, len(agent.symmetries.table.words)), dtype=jnp.int32)
    found = jax.lax.map(lambda each: think(start._replace(relabelling=each)), relabellings)
    return jax.tree.map(lambda each: each.mean(axis=0), found)
