"""The engines, priors and measures that an experiment can name. Adding one takes a line here.

An entry is "module:name", or the object itself if a program adds it. Modules are imported on first use, so
that an experiment is checked before JAX has loaded.
"""

import pkgutil
from typing import Any

MEASURES: dict[str, Any] = {
    "alignment": "rsa_jax.measures.population:alignment",
    "conventions": "rsa_jax.measures.population:conventions",
    "code-switching": "rsa_jax.measures.population:code_switching",
    "overlap": "rsa_jax.measures.shared_words:overlap",
}


def resolve(entry: Any) -> Any:
    return pkgutil.resolve_name(entry) if isinstance(entry, str) else entry
