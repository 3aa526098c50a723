"""A process that was forked after JAX started lacks JAX's threads, and would wait for them for ever."""

import os
import sys

from rsa_jax.errors import ComputeError

_forked_from_running_jax = False


def refuse_if_forked() -> None:
    if _forked_from_running_jax:
        raise ComputeError(
            "JAX cannot run in a process that was forked after it started; "
            'start workers with multiprocessing.get_context("spawn"), or let sweep use the cores'
        )


def _note_fork() -> None:
    global _forked_from_running_jax
    # JAX has no public way to ask this that does not start it.
    backends = sys.modules.get("jax._src.xla_bridge")
    _forked_from_running_jax = bool(getattr(backends, "_backends", backends))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
