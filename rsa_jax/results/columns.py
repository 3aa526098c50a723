"""The columns that say which setting of a sweep a row belongs to. They come first in every table."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from rsa_jax.experiment.settings import Settings


def setting_columns(settings: Settings, rows: np.ndarray) -> dict[str, Any]:
    """Each swept name's value in these rows of the grid."""
    columns = {}
    for name, labels in settings.labels.items():
        values = labels.take(settings.codes[name][rows])
        columns[name] = pd.array(values, dtype="str") if labels.dtype == object else values
    return columns


def joined(parameters: Mapping[str, Any], own: Mapping[str, Any], prefix: str = "swept_") -> dict[str, Any]:
    """Columns named after parameters, then a table's own. Where two share a name, the first gets `prefix`."""
    return dict(zip(distinct_names(parameters, own, prefix), parameters.values(), strict=True)) | dict(own)


def distinct_names(parameters: Iterable[str], own: Iterable[str], prefix: str = "swept_") -> list[str]:
    parameters, own = list(parameters), set(own)
    taken, names = own | set(parameters), []
    for name in parameters:
        if name in own:
            while name in taken:
                name = prefix + name
            taken.add(name)
        names.append(name)
    return names
