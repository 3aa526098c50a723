"""One simulation or sweep, as a call, as a command and as a peer's job."""

import json
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

import rsa_jax
from peers.model import NUMBERS, F, Model
from peers.plans import Job


@dataclass(frozen=True)
class Workload:
    preset: str
    runs: int
    changes: dict[str, Any] = field(default_factory=dict)
    grid: dict[str, list[Any]] = field(default_factory=dict)

    def but(self, **changes: Any) -> Workload:
        return replace(self, changes=self.changes | changes)

    @property
    def experiment(self) -> Any:
        return rsa_jax.load(self.preset, **self.changes)

    @property
    def settings(self) -> pd.DataFrame:
        if not self.grid:
            return pd.DataFrame(index=[0])
        return pd.MultiIndex.from_product(self.grid.values(), names=list(self.grid)).to_frame(index=False)

    def __str__(self) -> str:
        changes = "".join(f", {name} {value}" for name, value in self.changes.items())
        settings = f"{len(self.settings):,} settings × " if self.grid else ""
        return f"`{self.preset}`{changes}: {settings}{self.runs:,} run{'s' * (self.runs > 1)}"

    def summary(self) -> pd.DataFrame:
        if self.grid:
            return rsa_jax.sweep(self.experiment, self.grid, runs=self.runs).summary
        return rsa_jax.simulate(self.experiment, runs=self.runs).summary

    @property
    def arguments(self) -> list[str]:
        changes = [f"--set={name}={json.dumps(value)}" for name, value in self.changes.items()]
        grid = [f"--grid={name}={','.join(map(str, values))}" for name, values in self.grid.items()]
        return ["sweep" if grid else "run", self.preset, f"--runs={self.runs}", *changes, *grid]

    @property
    def job(self) -> Job:
        experiment, settings = self.experiment, self.settings
        columns = {name: settings.get(name, getattr(experiment, name)) for name in NUMBERS}
        numbers = {name: np.full(len(settings), each, F)[:, None, None] for name, each in columns.items()}
        return Job(Model.of(experiment), numbers, self.runs)
