"""Random small models: every choice of a simulation has the chance that a slow float64 oracle gives it."""

import copy

import numpy as np
import pytest
from oracle import Oracle, PoolingOracle
from support import close, curve

import rsa_jax
from rsa_jax.runner import job


def random_model(seed):
    rng = np.random.default_rng(seed)

    def one(*options):
        return options[rng.integers(len(options))]

    objects, words, boolean, feedback = 2 + seed % 2, one(2, 3), seed % 3 == 0, seed % 4 != 1
    keys = {"meanings": "boolean", "prior": "categorical"} if boolean else {"fits": [0.1, one(0.6, 0.9)]}
    if one(False, True):
        keys |= {"listener": "softmax", "listener_alpha": rng.uniform(0.5, 4)}
    if one(False, True):
        keys |= {"word_costs": rng.uniform(0.5, 2, words), "object_prior": rng.uniform(1, 3, objects)}
    return rsa_jax.load(
        "arbitrariness",
        **keys,
        objects=objects,
        words=words,
        max_length=one(1, 2, 3),
        contexts=2,
        bias=rng.uniform(0, 0.1),
        alpha=rng.uniform(0.5, 4),
        cost_weight=rng.uniform(0, 0.8),
        depth=one(1, 2, 3),
        epsilon=0.05 if boolean else one(0.0, 0.1),
        discount=one(1.0, 0.7),
        weights=one("separate", "tradeoff"),
        imagined_listener=one("pragmatic", "literal"),
        utility=one("log-mean", "mean-log"),
        feedback=feedback,
        learn_from=one("response", "utterance", *["target"] * 2 * feedback),
        pooling=one("none", "complete"),
        agents=one(2, 3, 4),
        topology=one("round-robin", "mixing"),
        episodes=4,
        blocks=2,
        targets=one("random", "ordered", "shuffled"),
        swap_roles=one("never", "block", "trial"),
        record=["probabilities", "beliefs"],
    )


def numbers(names):
    return tuple(int(name[1:]) - 1 for name in names.split())


# With this many partners, the game archives what an agent knows of each.
CROWDS = [
    {"agents": 7, "topology": "mixing", "episodes": 12, "pooling": "none", "discount": 0.9},
    {"agents": 6, "topology": "round-robin", "episodes": 5, "pooling": "none"},
]


# Only a large job leaves out the arithmetic that its numbers make needless.
SHORT_CUTS = [
    {
        "discount": 1,
        "epsilon": 0,
        "words": 6,
        "max_length": 1,
        "word_costs": None,
        "objects": 2,
        "object_prior": None,
    }
    | {
        "agents": 2,
        "episodes": 1,
        "blocks": 40,
        "targets": "random",
        "meanings": "graded",
        "prior": "binned",
    },
    {
        "discount": 1,
        "words": 2,
        "word_costs": None,
        "agents": 66,
        "topology": "mixing",
        "episodes": 2,
        "blocks": 1,
    },
    {"discount": 1, "epsilon": 0, "agents": 3, "episodes": 5, "pooling": "none"},
]


@pytest.mark.parametrize(("seed", "changes"), [*((seed, {}) for seed in range(8)), *enumerate(CROWDS)])
def test_simulated_choices_have_the_oracles_chances(seed, changes, monkeypatch):
    if seed % 2:  # A large job takes other kernels.
        monkeypatch.setattr(job, "SMALL_WORK", 0)
    experiment = rsa_jax.load(random_model(seed), **changes)
    check_against(Oracle(experiment), experiment, seed)


@pytest.mark.parametrize(("seed", "changes"), list(enumerate(SHORT_CUTS)))
def test_short_cuts_give_the_oracles_chances(seed, changes, monkeypatch):
    monkeypatch.setattr(job, "SMALL_WORK", 0)
    experiment = rsa_jax.load(random_model(seed), **changes)
    check_against(Oracle(experiment), experiment, seed)


def test_partial_pooling_of_fading_evidence_gives_the_oracles_chances():
    keys = {"words": 2, "max_length": 1, "conjunctions": "all", "contexts": 2, "blocks": 2, "episodes": 5}
    experiment = rsa_jax.load("chai-network", record=["probabilities", "beliefs"], **keys)
    check_against(PoolingOracle(experiment), experiment, seed=0)


def check_against(blank, experiment, seed):
    result = rsa_jax.simulate(experiment, runs=3, seed=seed)
    beliefs = result.beliefs.set_index(["run", "episode", "trial", "agent"]).sort_index()["meaning"]
    for run, trials in result.trials.groupby("run"):
        agents = {
            number: copy.deepcopy(blank, {id(blank.cache): blank.cache})
            for number in range(1, experiment.agents + 1)
        }
        for t in trials.itertuples():
            context, (target,), (response,) = numbers(t.context), numbers(t.target), numbers(t.response)
            utterance = blank.names.index(t.utterance)
            assert target in context
            close(t.p_utterance, agents[t.speaker].speak(t.listener, target, context)[utterance], 1e-4)
            close(t.p_response, agents[t.listener].listen(t.speaker, utterance, context)[response], 1e-4)
            for agent, partner in ((t.speaker, t.listener), (t.listener, t.speaker)):
                agents[agent].observe(partner, agent == t.speaker, context, target, utterance, response)
                expected = np.tensordot(agents[agent].belief(partner), blank.lexicons, 1)
                close(beliefs.loc[run, t.episode, t.trial, agent], expected, 1e-4)


@pytest.mark.parametrize(
    "changes",
    [
        {"targets": "shuffled", "swap_roles": "block", "learn_from": "target", "blocks": 2},
        {"objects": 3, "contexts": 2, "object_prior": [1, 2, 3], "discount": 0.8, "blocks": 2},
    ],
)
def test_exact_curves_are_the_sum_over_every_history(changes):
    experiment = rsa_jax.load("arbitrariness", fits=[0.2, 0.7], max_length=2, alpha=3, bias=0.1, **changes)
    blank, shuffled = Oracle(experiment), experiment.targets == "shuffled"
    totals = np.zeros((2, 2))

    def branch(agents, chance, block, targets):
        if not targets:
            orders = (
                [((0, 1), 0.5), ((1, 0), 0.5)]
                if shuffled
                else [((o,), p) for o, p in enumerate(blank.object_prior)]
            )
            for order, share in orders if block < 1 else ():
                branch(agents, chance * share, block + 1, order)
            return
        target, side = targets[0], block % 2 if shuffled else 0
        contexts = [tuple(sorted((target, other))) for other in blank.objects if other != target]
        for context in contexts:
            for utterance, said in enumerate(agents[side].speak(0, target, context)):
                for response in context:
                    reached = (
                        chance
                        / len(contexts)
                        * said
                        * agents[1 - side].listen(0, utterance, context)[response]
                    )
                    totals[:, block] += reached * np.array(
                        [len(blank.utterances[utterance]), response == target]
                    )
                    if block == 0 or len(targets) > 1:
                        after = [copy.copy(agent) for agent in agents]
                        for number, agent in enumerate(after):
                            agent.evidence = dict(agent.evidence)
                            agent.observe(0, number == side, context, target, utterance, response)
                        branch(after, reached, block, targets[1:])

    branch([blank, blank], 1.0, -1, ())
    result = rsa_jax.simulate(experiment, exact=True)
    close([curve(result, "length"), curve(result, "accuracy")], totals / (1 + shuffled), 1e-9)
