"""An experiment's tables of meanings: putting their content into it, and checking them against its prior."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rsa_jax import limits
from rsa_jax.errors import InputError, unknown
from rsa_jax.experiment.building import one_each
from rsa_jax.experiment.lexicon_tables import MeaningTable, read_meanings
from rsa_jax.experiment.schema import Experiment, StoredTable, is_code
from rsa_jax.experiment.world import World
from rsa_jax.registry import PRIORS
from rsa_jax.text import shown

#: Each key that holds tables, with the prior that it implies where none that reads it is set.
IMPLIED_PRIORS = {"lexicon": "known", "lexicons": "listed", "senses": "senses"}
#: The keys that have a value for each word, or for each object.
LISTS = {"words": ("word_costs", "leans"), "objects": ("object_prior",)}
#: The lists that may also be given by name, with the key that has those names.
BY_NAME = {"word_costs": "words", "leans": "words", "object_prior": "objects", "sense_weights": "senses"}
#: The labels that R and pandas give to rows and columns without names.
DEFAULT_LABEL = re.compile(r"[VX]?\d+")


def embed_lexicons(values: dict[str, Any], given: Mapping[str, Any], folder: Path) -> None:
    """Replace each table by its rows under a header, so that results stand alone, and name words and objects.

    `given` holds the keys that are being set now. The other `values` are inherited, and yield to them.
    """
    new = [key for key in IMPLIED_PRIORS if given.get(key) is not None]
    _settle_prior(values, given, new)
    keys = [key for key in dict.fromkeys([*new, *IMPLIED_PRIORS]) if values.get(key) is not None]
    if not keys or not (new or given.keys() & LISTS.keys()):
        return

    inherited = {axis: values.get(axis) for axis in LISTS}
    stated = {axis: given.get(axis) for axis in LISTS}
    # Beside `senses`, a lexicon holds only the words that are known.
    names_words = values.get("prior") != "senses"
    for key in keys:
        tables = []
        for label, source in _sources(key, values[key]):
            with_words = names_words and key != "senses"
            hints = {axis: _listed(stated[axis]) or _listed(inherited[axis]) for axis in LISTS}
            table = read_meanings(source, label, folder, [*hints["words"], *hints["objects"]])
            table = table.transposed() if _is_transposed(table, hints) else table
            table = _in_order(table, "objects", stated["objects"], inherited["objects"])
            stated["objects"] = table.objects
            if with_words:
                table = _in_order(
                    table.transposed(), "words", stated["words"], inherited["words"]
                ).transposed()
                stated["words"] = table.rows
            elif key == "lexicon" and table.rows is None:
                raise InputError(f"{table.source} must name the words that it fixes")
            tables.append(_stored(table, "sense" if key == "senses" else "word"))
        values[key] = tables if key == "lexicons" else tables[0]

    for axis, names in stated.items():
        if _listed(names):
            values[axis] = names
            _carry_lists_over(values, given, axis, _listed(inherited[axis]))
    for key, weights in (("lexicons", "lexicon_weights"), ("senses", "sense_weights")):
        if key in new and values.get(weights) and weights not in given:
            raise InputError(f"{weights} was written for other {key}; set it too, or set it to unset")
    if "lexicon" in new and "fixed_words" not in given:
        kept = [word for word in _listed(values.get("fixed_words")) if word in _listed(values.get("words"))]
        values["fixed_words"] = kept or None


def _settle_prior(values: dict[str, Any], given: Mapping[str, Any], new: list[str]) -> None:
    """A new table implies its prior, and a new prior drops the inherited tables that it does not read."""
    before = values.get("prior")
    # Several priors read `lexicon`, so that one implies no more than a default.
    implies = new and (new != ["lexicon"] or before in (None, "listed"))
    if implies and "prior" not in given and not is_code(before):
        values["prior"] = IMPLIED_PRIORS[new[-1]]
    prior = values.get("prior")
    if isinstance(prior, str) and prior in PRIORS and ("prior" in given or prior != before):
        read = set(PRIORS[prior].keys) - ({"lexicon"} if prior == "senses" else set())
        for key in {*IMPLIED_PRIORS, "fixed_words", "lexicon_weights", "sense_weights"} - read - given.keys():
            values.pop(key, None)


def _sources(key: str, value: Any) -> list[tuple[str, Any]]:
    if key != "lexicons":
        return [(key, value)]
    if not isinstance(value, list | tuple) or not value:
        raise InputError(f"lexicons = {shown(value)}: should be a list of tables")
    return [(f"lexicon {number} of lexicons", each) for number, each in enumerate(value, 1)]


def _listed(names: Any) -> list[str]:
    return [str(name) for name in names] if isinstance(names, list | tuple) else []


def _is_transposed(table: MeaningTable, hints: Mapping[str, list[str]]) -> bool:
    def matches(rows: list[str] | None, objects: list[str] | None) -> int:
        return len(set(rows or ()) & set(hints["words"])) + len(set(objects or ()) & set(hints["objects"]))

    sides = (table.rows, hints["objects"]), (table.objects, hints["words"])
    are_all_known = any(own and set(own) <= set(known) for own, known in sides)
    return are_all_known and matches(table.objects, table.rows) > matches(table.rows, table.objects)


def _in_order(table: MeaningTable, axis: str, stated: Any, inherited: Any) -> MeaningTable:
    """The table with its columns, which are its `axis`, named and ordered as the experiment states them."""
    own, count, wanted = table.objects, len(table.values[0]), _listed(stated)
    if isinstance(stated, int) and stated != count:
        hint = "transpose it" if stated == len(table.values) else f"leave {axis} out"
        raise InputError(f"{axis} = {stated}, but {table.source} has {count}; {hint}")
    if own and wanted and not set(own) & set(wanted) and all(map(DEFAULT_LABEL.fullmatch, own)):
        own = None
    if own is None:
        fitting = _listed(inherited) if len(_listed(inherited)) == count else []
        own = wanted or fitting or [f"{axis[0]}{number}" for number in range(1, count + 1)]
        if len(own) != count:
            raise InputError(f"{table.source} has {count} {axis}, but the experiment has {len(own)}")
    for name in wanted:
        if name not in own:
            raise InputError(f"{table.source} lacks the {axis[:-1]} {shown(name)}; it has {shown(own)}")
    for name in own if wanted else ():
        if name not in wanted:
            raise InputError(
                f"{table.source} has the {axis[:-1]} {shown(name)}, which is not among {shown(wanted)}"
            )
    places = [own.index(name) for name in wanted or own]
    return table._replace(objects=wanted or own, values=[[row[at] for at in places] for row in table.values])


def _stored(table: MeaningTable, heading: str) -> StoredTable:
    names = table.rows or [f"{heading}{number}" for number in range(1, len(table.values) + 1)]
    rows: list[tuple[str | float, ...]] = [
        (name, *row) for name, row in zip(names, table.values, strict=True)
    ]
    return (heading, *(table.objects or ())), *rows


def _carry_lists_over(values: dict[str, Any], given: Mapping[str, Any], axis: str, before: list[str]) -> None:
    """An inherited cost or weight stays with its word or object."""
    for key in LISTS[axis]:
        if not isinstance(values.get(key), list | tuple) or key in given or axis in given:
            continue
        if not set(values[axis]) <= set(before) or len(values[key]) != len(before):
            raise InputError(f"{key} was written for other {axis}; set it too, or set it to unset")
        values[key] = [values[key][before.index(name)] for name in values[axis]]


def order_by_name(values: dict[str, Any]) -> None:
    """Turn each dict of costs or weights into a list in the experiment's order."""
    for key, axis in BY_NAME.items():
        own, stated = values.get(key), values.get(axis, Experiment.model_fields[axis].default)
        if not isinstance(own, Mapping) or stated is None:
            continue
        names = _listed([row[0] for row in stated[1:]] if axis == "senses" else stated)
        if isinstance(stated, int):
            names = [f"{axis[0]}{number}" for number in range(1, min(stated, limits.WORDS.most) + 1)]
        if axis == "words" and values.get("prior") == "senses":
            names = [*(row[0] for row in (values.get("lexicon") or ())[1:] if row[0] not in names), *names]
        own = {str(name): value for name, value in own.items()}
        for name in own.keys() - set(names):
            raise InputError(f"{key}: {unknown(axis[:-1], name, names)}")
        for name in set(names) - own.keys():
            raise InputError(f"{key} has no value for {shown(name)}")
        values[key] = [own[name] for name in names]


def check_lexicons(experiment: Experiment, world: World) -> None:
    """Refuse tables that the prior cannot read, naming the cell."""
    prior = experiment.prior_entry
    if prior is None:
        return
    if prior.table and getattr(experiment, prior.table) is None:
        raise InputError(f"prior {experiment.prior!r} needs {prior.table} to be set")
    present = [key for key in IMPLIED_PRIORS if getattr(experiment, key) is not None]
    if present and not set(present) & set(prior.keys):
        readers = " or ".join(name for name, each in PRIORS.items() if present[0] in each.keys)
        raise InputError(f"prior {experiment.prior!r} does not read {present[0]}; set prior to {readers}")
    for key in set(present) & set(prior.keys):
        for label, table in _sources(key, getattr(experiment, key)):
            _check_cells(experiment, label, table, world)
    if experiment.senses and experiment.sense_weights:
        one_each("sense_weights", experiment.sense_weights, len(experiment.senses) - 1, "senses")
    if experiment.fixed_words and "fixed_words" in prior.keys:
        if experiment.lexicon is None:
            raise InputError("fixed_words needs lexicon to be set")
        if all(world.is_fixed):
            raise InputError("fixed_words has every word; set prior to known instead")
    for word in experiment.fixed_words or ():
        if word not in world.words:
            raise unknown("word in fixed_words", word, world.words)


def _check_cells(experiment: Experiment, label: str, table: Sequence[Sequence[Any]], world: World) -> None:
    (_, *objects), *rows = table
    names_words = experiment.prior != "senses"
    if tuple(objects) != world.objects or (names_words and tuple(row[0] for row in rows) != world.words):
        raise InputError(f"{label} names other words or objects than the experiment has")
    is_chance = experiment.prior == "bernoulli"
    is_truth = experiment.prior == "refinements" or (experiment.meanings == "boolean" and not is_chance)
    for name, *cells in rows:
        for column, value in zip(objects, cells, strict=True):
            cause = ""
            if is_truth and value not in (0, 1):
                rule = "prior 'refinements'" if experiment.prior == "refinements" else "meanings 'boolean'"
                cause = f"must be 0 or 1 under {rule}"
            elif (is_chance or experiment.meanings == "graded") and not 0 <= value <= 1:
                cause = f"is a {'chance' if is_chance else 'graded fit'}, so it must be from 0 to 1"
            elif abs(value) > limits.MOST_MEANING:
                cause = f"is beyond ±{limits.MOST_MEANING:,}"
            if cause:
                raise InputError(f"{label}, row {shown(name)}, column {shown(column)}: {value:g} {cause}")
        if experiment.prior == "refinements" and name not in (experiment.fixed_words or ()):
            if not any(cells):
                raise InputError(
                    f"{label}, row {shown(name)}: a word that is true of nothing has no refinement"
                )
            limits.REFINED_OBJECTS.check(int(sum(cells)), f"{label}, row {shown(name)}")
