"""A batched JAX simulator of how linguistic conventions form."""

lazy from importlib.metadata import version

# The names are imported on first use, so that the command line starts fast and validation needs no JAX.
from rsa_jax import forking  # noqa: F401  (It must be loaded before any fork.)
lazy from rsa_jax.corpora.analysis import analyze
lazy from rsa_jax.errors import ComputeError, InputError
lazy from rsa_jax.experiment.loading import load, presets
lazy from rsa_jax.experiment.schema import Experiment
lazy from rsa_jax.fitting.comparison import compare
lazy from rsa_jax.fitting.estimation import fit, log_likelihoods, replay
lazy from rsa_jax.fitting.model import Model
lazy from rsa_jax.game.run import play_run
lazy from rsa_jax.inference.weights import update
lazy from rsa_jax.model.recursion import rsa
lazy from rsa_jax.results.predicting import predict
lazy from rsa_jax.results.result import Result, open_result
lazy from rsa_jax.results.running import simulate, sweep
lazy from rsa_jax.runner.job import assemble

__all__ = [
    "ComputeError",
    "Experiment",
    "InputError",
    "Model",
    "Result",
    "analyze",
    "assemble",
    "compare",
    "fit",
    "load",
    "log_likelihoods",
    "open_result",
    "play_run",
    "predict",
    "presets",
    "replay",
    "rsa",
    "simulate",
    "sweep",
    "update",
]


def __getattr__(name: str) -> str:
    if name != "__version__":
        raise AttributeError(f"module 'rsa_jax' has no attribute {name!r}")
    return version("rsa-jax")
