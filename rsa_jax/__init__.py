"""A batched JAX simulator of how linguistic conventions form."""

import importlib
from typing import Any

from rsa_jax import forking  # noqa: F401  (It must be loaded before any fork.)

# Imported on first use, so that the command line starts fast and validation needs no JAX.
_HOMES = {
    "load": "experiment.loading",
    "presets": "experiment.loading",
    "Experiment": "experiment.schema",
    "simulate": "results.running",
    "sweep": "results.running",
    "predict": "results.predicting",
    "open_result": "results.result",
    "Result": "results.result",
    "rsa": "model.recursion",
    "update": "inference.weights",
    "play_run": "game.run",
    "assemble": "runner.job",
    "analyze": "corpora.analysis",
    "fit": "fitting.estimation",
    "replay": "fitting.estimation",
    "log_likelihoods": "fitting.estimation",
    "compare": "fitting.comparison",
    "Model": "fitting.model",
    "InputError": "errors",
    "ComputeError": "errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("rsa-jax")
    if name not in _HOMES:
        raise AttributeError(f"module 'rsa_jax' has no attribute {name!r}")
    return getattr(importlib.import_module(f"rsa_jax.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
