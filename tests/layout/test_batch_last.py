"""`map_batch_last` against `jax.vmap`, on single primitives and on whole runs."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import rsa_jax
from rsa_jax.game.compiling import cpu_options
from rsa_jax.layout.axes import LONG_AXIS, padded_length
from rsa_jax.layout.batch_last import map_batch_last
from rsa_jax.runner import job
from rsa_jax.runner.devices import Devices

RUNS = 5
RNG = np.random.default_rng(0)
TABLE = jnp.asarray(RNG.normal(size=(3, 4, 256)), jnp.float32)


def both_ways(function, items):
    options = cpu_options()
    ours = jax.jit(lambda items: map_batch_last(function, items), compiler_options=options)(items)
    theirs = jax.jit(jax.vmap(function, out_axes=-1))(items)
    assert jax.tree.structure(ours) == jax.tree.structure(theirs)
    return zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True)


def indexing(x, i):
    table = TABLE[..., : x.shape[-1]]
    inner = jax.vmap(lambda row, own: row[own])
    return [
        *(x[i[0]], x[:, i[1]], x[i[0], i[1]], x[..., i[2]], x[i], x[:, i], x[i, i], x[i[0], :, i[1]]),
        *(table[i[0]], table[i[0], i[1]], table[:, i], inner(table, i), inner(x, i), x[jnp.array([2, 0])]),
        *(x.at[i].get(mode="fill"), jnp.take_along_axis(x, i[:, None, None], 1), x[1:, ::2], x[..., ::-1]),
        *(
            lax.dynamic_slice(x, (i[0], i[1], 1), (2, 2, 1)),
            jax.vmap(inner, (None, 0))(x, jnp.stack([i, -i])),
        ),
    ]


def writing(x, i):
    inner = jax.vmap(lambda row, own, value: row.at[own].add(value))
    fixed = jnp.array([2, 0, 7])
    return [
        *(x.at[i[0]].set(x[0]), x.at[i[0], i[1]].add(1.0), x.at[:, i[1]].set(x[:, 0]), x.at[i].add(x)),
        *(x.at[i[0], i[1], i[2]].set(9.0, mode="clip"), x.at[i[0], 1:3].add(2.0), inner(x, i, x[:, 0])),
        *(
            x.at[fixed].set(-x, mode="drop"),
            TABLE[..., :2].at[fixed, 0].add(x[:, 0, :2]),
            x.at[i[0]].max(0.5),
        ),
    ]


def sums_and_products(x, i):
    table, holed = TABLE[..., : x.shape[-1]], jnp.where(x < -2.5, -jnp.inf, x)
    return [
        *(total(holed, axis) for total in (jnp.sum, jnp.max) for axis in (0, 2, (0, 1), (1, 2), None)),
        *((x > 0).sum(1), i.max(), jnp.cumsum(holed, 1), jnp.cumsum(x, 2), jnp.argmax(x, 0), jnp.sort(x, 1)),
        *(jnp.tensordot(x, table, (2, 2)), jnp.tensordot(table, x, (2, 2)), jnp.tensordot(table, x, (0, 0))),
        *(x[0, 0] @ table[0].T, table[1] @ x[0, 0], jnp.einsum("abl,acl->abc", x, x), jnp.vdot(x, table)),
        *(
            jax.nn.logsumexp(x, 1),
            jnp.outer(x[0, 0], x[1, :, 0]),
            i @ i,
            jnp.log(x[:, :, :3]).max(0),
            x.astype(int).max(2),
            (x[0] > 0) @ (x[1] > 0).T,
        ),
    ]


def reshaping(x, i):
    return [
        *(x.ravel(), x.reshape(12, -1), x.reshape(-1, 2), x.T, x[..., None], x[..., :1].squeeze(-1)),
        *(jnp.stack([x, TABLE[..., : x.shape[-1]]], axis) for axis in (0, 3)),
        *(jnp.stack([x[0, 0]] * 70, -1), jnp.unstack(jnp.outer(x[0, 0, :70], x[1, 1, :70]), axis=1)[3]),
        *(jnp.concatenate([x, x], axis) for axis in (1, 2)),
        *(*jnp.unstack(x), *jnp.split(x, 2, axis=2), jnp.pad(x, 1), i[:, None, None] * x, x[..., :1] * TABLE),
        *(
            jnp.where(i[0] > 0, x, 1),
            TABLE[0, 0, 0],
            x.astype(jnp.int16),
            jnp.roll(x, 1, 2),
            lax.select(i[0] > 0, x[0, 0, 0], jnp.float32(1)),
        ),
    ]


def loops(x, i):
    def step(carry, row):
        # Only after two steps does the first of these depend on the batch, and the last never does.
        late, later, own, count = carry
        inner = lax.fori_loop(0, 3, lambda number, total: total + number * later, late)
        return (later, own, own + row, count + 1), (inner, count, row.sum())

    blank, key = jnp.zeros(x.shape[1:]), jax.random.fold_in(jax.random.key(0), i[0])
    return [
        lax.scan(step, (blank, blank, blank, 0), x),
        lax.scan(lambda total, each: (total + each, total), 0.0, x[0, 0], reverse=True),
        lax.while_loop(lambda state: state[0] < i[0], lambda state: (state[0] + 1, state[1] * 2), (0, x)),
        lax.fori_loop(0, i[0], lambda number, total: total + number * x[0, 0, :4], jnp.zeros(4)),
        jax.vmap(lambda own, row: lax.fori_loop(0, own, lambda _, each: 2 * each, row))(i, x),
        lax.cond(i[1] > 0, jnp.sin, jnp.cos, x),
        lax.map(lambda n: lax.switch(n, [lambda: x[0] * n, lambda: blank, lambda: x[i[0]]]), jnp.arange(4)),
        jax.random.normal(key, (3,)),
    ]


@pytest.mark.parametrize("length", [6, 20, 40, 70, 256])
@pytest.mark.parametrize("function", [indexing, writing, sums_and_products, reshaping, loops])
def test_primitives_give_what_vmap_gives(function, length):
    rng = np.random.default_rng(length)
    # Some of the indices are negative, and some lie past the end.
    items = rng.normal(size=(RUNS, 3, 4, length)).astype(np.float32), rng.integers(-2, 6, (RUNS, 3), np.int32)
    for ours, theirs in both_ways(lambda item: function(*item), items):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("preset", "keys"),
    [
        ("chai-network", {"post_test": True, "lapse": 0.1}),
        pytest.param(
            "reduction",
            {"agents": 5, "topology": "mixing", "episodes": 5, "blocks": 2, "repair_above": 0.7},
            marks=pytest.mark.slow,
        ),
    ],
)
def test_whole_runs_give_what_vmap_gives(preset, keys):
    game, params, script = rsa_jax.assemble(rsa_jax.load(preset, record=["probabilities", "beliefs"], **keys))
    pairs = both_ways(
        lambda run: rsa_jax.play_run(game, params, script, jax.random.key(1), run), np.arange(RUNS)
    )
    for ours, theirs in pairs:
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize(
    "keys", [{"agents": 5, "topology": "mixing", "episodes": 2}, {"vary": {"alpha": {"uniform": [2, 9]}}}]
)
@pytest.mark.slow
def test_an_accelerators_calls_play_the_same_runs(keys, monkeypatch):
    def trials():
        experiment = rsa_jax.load("chai-reduction", blocks=2, **keys)
        return rsa_jax.sweep(experiment, {"discount": [0.5, 0.7, 0.9]}, runs=250, keep_trials=True).trials

    on_a_cpu, start = trials(), Devices.__init__

    def as_if_accelerated(self, *arguments):
        start(self, *arguments)
        self.accelerated, self.room = True, 2**16

    monkeypatch.setattr(Devices, "__init__", as_if_accelerated)
    assert (trials() == on_a_cpu).all(axis=1).mean() > 0.999


def own_utility(view, target, params):
    chances = view.expect(lambda tables: tables.imagined)
    return view.alpha * jnp.log(chances[:, target] / jnp.sort(chances, axis=1)[:, -1] + 0.01) - view.cost


@pytest.mark.parametrize(
    "keys",
    [
        {
            "agents": 5,
            "topology": "mixing",
            "episodes": 6,
            "turnover": 0.3,
            "repair_above": 0.8,
            "alpha": 1000,
        },
        {
            "agents": 4,
            "words": 6,
            "discount": 1,
            "kinds": {"learners": {"agents": 1, "agent": "reinforcement"}},
        },
        {"utility": own_utility, "post_test": True, "feedback": False, "learn_from": "utterance"},
    ],
)
@pytest.mark.slow
def test_a_large_jobs_kernel_plays_the_runs_that_a_small_ones_does(keys, monkeypatch):
    experiment = rsa_jax.load("chai-reduction", blocks=2, runs=150, **keys)
    small = rsa_jax.simulate(experiment).trials
    monkeypatch.setattr(job, "SMALL_WORK", 0)
    large = rsa_jax.simulate(experiment).trials
    is_same = (small[["utterance", "response"]] == large[["utterance", "response"]]).all(axis=1)
    assert is_same.groupby(small["run"]).all().mean() > 0.98


def test_padding_wastes_little():
    lengths = np.arange(1, 5000)
    padded = np.array([padded_length(length) for length in lengths])
    assert (padded >= lengths).all() and (padded <= 1.25 * lengths).all()
    assert (padded == lengths)[lengths < LONG_AXIS].all()
