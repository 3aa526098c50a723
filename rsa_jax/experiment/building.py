"""From an experiment's keys to its world and its society."""

import dataclasses
import itertools
import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from rsa_jax import limits
from rsa_jax.errors import InputError
from rsa_jax.experiment.changes import check_changes, stays_after_moves
from rsa_jax.experiment.kinds import OTHERS, assign_kinds
from rsa_jax.experiment.schema import Experiment
from rsa_jax.experiment.society import AND, Society
from rsa_jax.experiment.topologies import topology_of
from rsa_jax.experiment.world import World, index_of, numbered_context

#: A smaller share of `object_prior` would round to 0, which means that the object is not on display.
LEAST_SHARE = 1e-30


def stage(experiment: Experiment) -> tuple[World, Society]:
    """The world and society of an experiment, with any contexts that only its design uses added last."""
    world = build_world(experiment)
    fixed = [world.context_objects(row.context) for row in experiment.design or () if row.context]
    contexts = tuple(dict.fromkeys([*world.contexts, *fixed]))
    return dataclasses.replace(world, contexts=contexts), build_society(experiment)


def episode_shape(experiment: Experiment, world: World) -> tuple[int, int]:
    """The blocks in an episode, and the trials in a block. An uneven design is padded to its largest."""
    if experiment.design and experiment.design[0].block:
        trials = Counter(
            (row.episode, frozenset((row.speaker, row.listener)), row.block) for row in experiment.design
        )
        return max(row.block or 1 for row in experiment.design), max(trials.values())
    return experiment.blocks, len(world.objects) if experiment.targets in ("ordered", "shuffled") else 1


def build_society(experiment: Experiment) -> Society:
    limits.AGENTS.check(experiment.agents if isinstance(experiment.agents, int) else len(experiment.agents))
    agents = named("agents", experiment.agents, "")
    if len(agents) < 2:
        raise InputError("agents needs at least two names")
    groups, membership = _communities(experiment, len(agents))
    topology = topology_of(experiment)
    episodes = topology.episodes(experiment, len(agents))
    limits.EPISODES.check(episodes)
    check_changes(experiment, episodes)
    society = Society(agents, groups, membership, episodes, topology.stays(experiment, agents, episodes))
    if experiment.kinds:
        society = dataclasses.replace(
            society, kinds=(OTHERS, *experiment.kinds), kind_of=assign_kinds(experiment, agents)
        )
    return (
        dataclasses.replace(society, stays=stays_after_moves(experiment, society))
        if experiment.changes
        else society
    )


def _communities(experiment: Experiment, agents: int) -> tuple[tuple[tuple[str, ...], ...], tuple[int, ...]]:
    """The distinct sets of communities that agents have, and which one each agent has."""
    given = experiment.communities
    if isinstance(given, int):
        if given > agents:
            raise InputError(f"communities = {given} is more than the {agents} agents")
        groups = tuple((name,) for name in named("communities", given, "c"))
        return groups, tuple(agent * given // agents for agent in range(agents))
    one_each("communities", given, agents, "agents")
    own = [(each,) if isinstance(each, str) else tuple(sorted(set(each))) for each in given]
    numbers = {group: number for number, group in enumerate(dict.fromkeys(own))}
    named("communities", tuple(map(AND.join, numbers)), "")
    return tuple(numbers), tuple(numbers[group] for group in own)


def named(key: str, value: int | tuple[str, ...], prefix: str) -> tuple[str, ...]:
    """The names that a count stands for, or the given names once checked."""
    if isinstance(value, int):
        return tuple(f"{prefix}{number}" for number in range(1, value + 1))
    if len(set(value)) < len(value):
        twice = Counter(value).most_common(1)[0][0]
        raise InputError(f"{key} names {twice!r} twice")
    return value


def one_each(key: str, values: Sequence[object], count: int, things: str) -> None:
    if len(values) != count:
        raise InputError(f"{key} has {len(values)} values for {count} {things}")


def build_world(experiment: Experiment) -> World:
    objects = named("objects", experiment.objects, "o")
    words = named("words", experiment.words, "w")
    table = {str(word): tuple(map(float, row)) for word, *row in (experiment.lexicon or ())[1:]}
    fixed = experiment.fixed_words or ()
    if experiment.prior == "senses":
        words, fixed = (*(word for word in table if word not in words), *words), tuple(table)
    limits.OBJECTS.check(len(objects))
    limits.WORDS.check(len(words))
    if len(objects) < 2:
        raise InputError("objects needs two or more names")
    if experiment.leans is None:
        leans = _default_leans(experiment, words, len(objects))
    else:
        one_each("leans", experiment.leans, len(words), "words")
        leans = tuple(index_of("object", name, objects) for name in experiment.leans)
    costs = (1.0,) * len(words) if experiment.word_costs is None else experiment.word_costs
    one_each("word_costs", costs, len(words), "words")
    weights = (1.0,) * len(objects) if experiment.object_prior is None else experiment.object_prior
    one_each("object_prior", weights, len(objects), "objects")
    return World(
        objects=objects,
        words=words,
        leans=leans,
        conjunctions=_conjunctions(experiment, words, leans),
        word_costs=costs,
        object_prior=_shares(weights),
        contexts=_contexts(experiment, objects),
        lexicon_rows=tuple(table.get(word, (0.0,) * len(objects)) for word in words) if table else None,
        fixed_words=tuple(number for number, word in enumerate(words) if word in fixed),
    )


def _default_leans(experiment: Experiment, words: tuple[str, ...], objects: int) -> tuple[int, ...]:
    """The object of a word's largest value, in the table or on average over several; else evenly in order."""
    tables, weights = [experiment.lexicon] if experiment.lexicon else [], None
    if experiment.prior == "listed":
        tables, weights = list(experiment.lexicons or ()), experiment.lexicon_weights
        if weights:
            one_each("lexicon_weights", weights, len(tables), "lexicons")
    largest = {}
    if tables:
        mean = np.average([[row[1:] for row in table[1:]] for table in tables], axis=0, weights=weights)
        largest = {row[0]: int(values.argmax()) for row, values in zip(tables[0][1:], mean, strict=True)}
    return tuple(largest.get(word, number * objects // len(words)) for number, word in enumerate(words))


def _shares(weights: tuple[float, ...]) -> tuple[float, ...]:
    relative = [weight / max(weights) for weight in weights]  # Their own sum could overflow.
    if min(relative) < LEAST_SHARE:
        raise InputError(f"each weight of object_prior must be at least {LEAST_SHARE} of the largest")
    return tuple(weight / sum(relative) for weight in relative)


def _conjunctions(
    experiment: Experiment, words: tuple[str, ...], leans: tuple[int, ...]
) -> tuple[tuple[int, ...], ...]:
    if isinstance(experiment.conjunctions, tuple):
        limits.UTTERANCES.check(len(words) + len(experiment.conjunctions))
        found = set()
        for text in experiment.conjunctions:
            parts = [index_of("word", word, words) for word in text.split()]
            if not 2 <= len(set(parts)) == len(parts) <= experiment.max_length:
                raise InputError(
                    f"conjunction {text!r} needs 2 to {experiment.max_length} (max_length) different words"
                )
            found.add(tuple(sorted(parts)))
    else:
        groups = [list(range(len(words)))]
        if experiment.conjunctions == "same-object":
            groups = [[word for word in groups[0] if leans[word] == lean] for lean in set(leans)]
        lengths = range(2, min(experiment.max_length, len(words)) + 1)
        limits.UTTERANCES.check(
            len(words) + sum(math.comb(len(group), n) for group in groups for n in lengths)
        )
        found = {each for group in groups for n in lengths for each in itertools.combinations(group, n)}
    return tuple(sorted(found, key=lambda parts: (len(parts), parts)))


def _contexts(experiment: Experiment, objects: tuple[str, ...]) -> tuple[tuple[int, ...], ...]:
    given = experiment.contexts or len(objects)
    if isinstance(given, int):
        if given > len(objects):
            raise InputError(f"contexts = {given} is more than the {len(objects)} objects")
        limits.CONTEXTS.check(math.comb(len(objects), given))
        return tuple(itertools.combinations(range(len(objects)), given))
    limits.CONTEXTS.check(len(given))
    contexts = tuple(dict.fromkeys(numbered_context(names, objects) for names in given))
    unseen = set(range(len(objects))).difference(*contexts)
    if unseen:
        raise InputError(f"object {objects[min(unseen)]!r} is in none of the contexts")
    return contexts
