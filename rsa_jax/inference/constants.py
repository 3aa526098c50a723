"""Users' NumPy arrays as constants of a trace."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from jax._src import dtypes

#: If a later JAX has no such name, setting it changes nothing.
_convert: Any = getattr(dtypes, "canonicalize_value", None)
_depth = 0
_counting = threading.Lock()


@contextmanager
def fresh_constants() -> Iterator[None]:
    """Within this, JAX converts a NumPy array as it is now, to the precision that is on now.

    JAX 0.12 remembers a conversion by the array's identity, and so misses a later change to the array
    and fails after a change of precision. No public setting reaches that cache; a new view passes it by.
    """
    global _depth
    with _counting:
        _depth += 1
        dtypes.canonicalize_value = _convert_afresh  # type: ignore[assignment]
    try:
        yield
    finally:
        with _counting:
            _depth -= 1
            if not _depth:
                dtypes.canonicalize_value = _convert


def fresh(value: Any) -> Any:
    return value.view() if type(value) is np.ndarray else value


def _convert_afresh(value: Any) -> Any:
    return _convert(fresh(value))
