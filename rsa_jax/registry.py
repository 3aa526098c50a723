"""The engines, priors and measures that an experiment can name. Adding one takes a line here.

An entry is "module:name", or the object itself if a program adds it. Modules are imported on first use, so
that an experiment is checked before JAX has loaded.
"""

import pkgutil
from collections.abc import Callable
from typing import Any, NamedTuple

#: Subclasses of `Engine`. `inference = "auto"` takes the first that recommends itself.
ENGINES: dict[str, Any] = {
    "enumerate": "rsa_jax.inference.enumeration:Enumeration",
    "bank": "rsa_jax.inference.bank:Bank",
    "lineage": "rsa_jax.inference.lineage:Lineage",
    "particles": "rsa_jax.inference.particles:Particles",
    "metropolis": "rsa_jax.inference.metropolis:Metropolis",
    "svi": "rsa_jax.inference.svi:Variational",
    "nuts": "rsa_jax.inference.nuts:NoUTurn",
}


class PriorEntry(NamedTuple):
    """A subclass of `Prior`, with what must be known of it to check an experiment."""

    prior: Any
    #: The kinds of meanings that its lexicons can be.
    meanings: tuple[str, ...]
    #: The keys of an experiment that it reads. Its constructor gets those that `params` and the world lack.
    keys: tuple[str, ...] = ()
    #: The values of `pooling` that it takes.
    poolings: tuple[str, ...] = ("none", "complete")
    #: The least and the greatest `bias`, given the experiment and its number of objects.
    bias_range: Callable[[Any, int], tuple[float, float]] = lambda experiment, objects: (-1e3, 1e3)
    #: The key, if any, of the table that it cannot do without.
    table: str | None = None


def _binned_bias_range(experiment: Any, objects: int) -> tuple[float, float]:
    most = 2 / (len(experiment.fits) * (len(experiment.fits) - 1))
    return -most, most


ANY_MEANINGS, TRUTH_VALUES = ("graded", "real", "boolean"), ("graded", "boolean")

PRIORS: dict[str, PriorEntry] = {
    "binned": PriorEntry(
        "rsa_jax.model.priors:Binned", ("graded",), ("bias", "fits", "pooling"), bias_range=_binned_bias_range
    ),
    "beta": PriorEntry(
        "rsa_jax.model.priors:BetaFits",
        ("graded",),
        ("bias", "pooling"),
        bias_range=lambda experiment, objects: (-0.19, 1e3),
    ),
    "gaussian": PriorEntry(
        "rsa_jax.model.priors:Gaussian",
        ("real",),
        ("bias", "population_sd", "community_sd", "partner_sd", "lexicon", "lexicon_scale", "fixed_words"),
    ),
    "categorical": PriorEntry(
        "rsa_jax.model.priors:Categorical",
        ("boolean",),
        ("bias", "pooling"),
        bias_range=lambda experiment, objects: (-1 / objects, 1 - 1 / objects),
    ),
    "hierarchical": PriorEntry(
        "rsa_jax.model.priors:Hierarchical",
        ("boolean",),
        ("pooling",),
        poolings=("none", "partial", "complete"),
    ),
    "known": PriorEntry(
        "rsa_jax.model.table_priors:Known",
        ANY_MEANINGS,
        ("meanings", "lexicon", "lexicon_scale"),
        table="lexicon",
    ),
    "bernoulli": PriorEntry(
        "rsa_jax.model.table_priors:BernoulliCells", TRUTH_VALUES, ("pooling", "lexicon"), table="lexicon"
    ),
    "refinements": PriorEntry(
        "rsa_jax.model.table_priors:Refinements",
        TRUTH_VALUES,
        ("meanings", "pooling", "lexicon", "fixed_words"),
        table="lexicon",
    ),
    "listed": PriorEntry(
        "rsa_jax.model.table_priors:Listed",
        ANY_MEANINGS,
        ("meanings", "pooling", "lexicons", "lexicon_weights", "lexicon_scale"),
        table="lexicons",
    ),
    "senses": PriorEntry(
        "rsa_jax.model.table_priors:Senses",
        ANY_MEANINGS,
        ("meanings", "pooling", "senses", "sense_weights", "lexicon", "lexicon_scale"),
        table="senses",
    ),
}

MEASURES: dict[str, Any] = {
    "alignment": "rsa_jax.measures.population:alignment",
    "conventions": "rsa_jax.measures.population:conventions",
    "code-switching": "rsa_jax.measures.switching:code_switching",
    "switching": "rsa_jax.measures.switching:switching",
    "overlap": "rsa_jax.measures.shared_words:overlap",
    "vocabulary": "rsa_jax.measures.vocabulary:vocabulary",
}


def resolve(entry: Any) -> Any:
    return pkgutil.resolve_name(entry) if isinstance(entry, str) else entry
