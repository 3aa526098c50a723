"""Imports flow one way. Each layer is imported in a new process, to see what it really loads."""

import ast
import subprocess
import sys
from collections import Counter

from support import ROOT

LAYERS = [
    "experiment",
    "layout",
    "model",
    "inference",
    "game",
    "measures",
    "runner",
    "results",
    "corpora",
    "fitting",
    "cli",
]
#: The libraries that must not yet be loaded once a layer is.
TOO_EARLY = {"experiment": {"jax"}, "runner": {"matplotlib"}}
PROGRAM = """
import importlib, pkgutil, sys
for layer in sys.argv[1:]:
    for module in pkgutil.iter_modules(importlib.import_module(f"rsa_jax.{layer}").__path__):
        importlib.import_module(f"rsa_jax.{layer}.{module.name}")
    print(*sys.modules)
"""


def loaded_after_each(layers):
    output = subprocess.check_output([sys.executable, "-c", PROGRAM, *layers], text=True)
    return dict(zip(layers, (set(line.split()) for line in output.splitlines()), strict=True))


def test_no_layer_loads_a_later_one():
    for layer, modules in loaded_after_each(LAYERS).items():
        later = {f"rsa_jax.{each}" for each in LAYERS[LAYERS.index(layer) + 1 :]}
        assert f"rsa_jax.{layer}" in modules
        assert not modules & (later | TOO_EARLY.get(layer, set())), layer


def test_the_model_inference_and_the_game_load_neither_pydantic_nor_pandas():
    modules = loaded_after_each(["model", "inference", "game"])["game"]
    assert "rsa_jax.game.loop" in modules
    assert not modules & {"pydantic", "pandas", "matplotlib"}


def test_no_two_classes_share_a_name():
    trees = [ast.parse(file.read_text()) for file in (ROOT / "rsa_jax").rglob("*.py")]
    names = Counter(node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef))
    assert len(names) > 100 and [name for name, count in names.items() if count > 1] == []
