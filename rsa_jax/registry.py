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
    "svi": "rsa_jax.inference.svi:Variational",
    "nuts": "rsa_jax.inference.nuts:NoUTurn",
}


class PriorEntry(NamedTuple):
    """A subclass of `Prior`, with what must be known of it to check an experiment."""

    prior: Any
    #: The kind of meanings that its lexicons hold.
    meanings: str
    #: The keys of an experiment that it reads. Those that are not traced numbers go to its constructor.
    keys: tuple[str, ...] = ()
    #: The values of `pooling` that it takes.
    poolings: tuple[str, ...] = ("none", "complete")
    #: The least and the greatest `bias`, given the experiment and its number of objects.
    bias_range: Callable[[Any, int], tuple[float, float]] = lambda experiment, objects: (-1e3, 1e3)
    #: If it is discrete, how many meanings one word can have, given the same. An oversized world is then
    #: refused before JAX loads.
    meanings_per_word: Callable[[Any, int], int] | None = None


def _binned_bias_range(experiment: Any, objects: int) -> tuple[float, float]:
    most = 2 / (len(experiment.fits) * (len(experiment.fits) - 1))
    return -most, most


PRIORS: dict[str, PriorEntry] = {
    "binned": PriorEntry(
        "rsa_jax.model.priors:Binned",
        "graded",
        ("bias", "fits", "pooling"),
        bias_range=_binned_bias_range,
        meanings_per_word=lambda experiment, objects: (
            len(experiment.fits) ** (1 if objects == 2 else objects)
        ),
    ),
    "beta": PriorEntry(
        "rsa_jax.model.priors:BetaFits",
        "graded",
        ("bias", "pooling"),
        bias_range=lambda experiment, objects: (-0.19, 1e3),
    ),
    "gaussian": PriorEntry(
        "rsa_jax.model.priors:Gaussian", "real", ("bias", "population_sd", "community_sd", "partner_sd")
    ),
    "categorical": PriorEntry(
        "rsa_jax.model.priors:Categorical",
        "boolean",
        ("bias", "pooling"),
        bias_range=lambda experiment, objects: (-1 / objects, 1 - 1 / objects),
        meanings_per_word=lambda experiment, objects: objects,
    ),
    "hierarchical": PriorEntry(
        "rsa_jax.model.priors:Hierarchical",
        "boolean",
        ("pooling",),
        poolings=("none", "partial", "complete"),
        meanings_per_word=lambda experiment, objects: objects,
    ),
}

MEASURES: dict[str, Any] = {
    "alignment": "rsa_jax.measures.population:alignment",
    "conventions": "rsa_jax.measures.population:conventions",
    "code-switching": "rsa_jax.measures.population:code_switching",
    "overlap": "rsa_jax.measures.shared_words:overlap",
}


def resolve(entry: Any) -> Any:
    return pkgutil.resolve_name(entry) if isinstance(entry, str) else entry
