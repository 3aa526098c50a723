"""The benchmark's peers play the same games as rsa_jax, and its report keeps its rows. Nothing is timed."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import reference_curves
from harness import agreement, figure
from harness.report import Report
from harness.rows import Row
from harness.workload import Workload
from peers import tables, with_numpy
from peers.plans import plans

FADING = Workload("reduction", 4000, {"discount": 0.8, "words": 3})
GRID = Workload("chai-reduction", 1500, {"objects": 3, "words": 3, "contexts": 2}, {"alpha": [2, 4, 16]})


def by_numpy(workload):
    job = workload.job
    return with_numpy.totals(plans(job, [2**16])[0], job, seed=0) / job.runs


def test_numpy_peer_agrees_under_a_discount_and_a_wrong_model_does_not():
    summary, curves = FADING.summary(), by_numpy(FADING)
    agreement.check("NumPy", summary, curves, FADING.runs)
    for wrong in (by_numpy(FADING.but(discount=0.3)), curves * np.nan):
        with pytest.raises(agreement.DisagreementError):
            agreement.check("wrong", summary, wrong, FADING.runs)


@pytest.mark.parametrize(
    "workload", [Workload("reduction", 4000, {"blocks": 8}), GRID, Workload("chai-network", 3000)], ids=str
)
def test_numpy_peer_agrees(workload):
    agreement.check("NumPy", workload.summary(), by_numpy(workload), workload.runs)


def test_particle_filter_gives_the_reference_curves():
    path = Path(__file__).parent / "reference" / "community-curves.json"
    reference = json.loads(path.read_text())["community"]
    expected = np.reshape([reference["length"], reference["accuracy"]], (2, 3, 4))
    # Means over an episode, whose se from 32 networks is at most about 0.03.
    curves = by_numpy(Workload("community", 32)).reshape(2, 3, 4)
    np.testing.assert_allclose(curves.mean(axis=2), expected.mean(axis=2), atol=0.1)


@pytest.mark.slow
def test_the_reference_program_gives_the_reference_curves():
    expected = json.loads((Path(__file__).parent / "reference" / "community-curves.json").read_text())[
        "community"
    ]
    setting = dict(zip(reference_curves.BOX, [12, 7, 1, 1, 1, 1], strict=True))
    means = reference_curves.curves(256, 4096, setting).mean(axis=0)
    # Up to four standard errors of 256 networks, part of which so few lexicons take.
    np.testing.assert_allclose(means[:24], np.ravel([expected["length"], expected["accuracy"]]), atol=0.08)


def test_memo_gives_the_same_tables():
    pytest.importorskip("memo")
    from peers import with_memo

    for workload in (FADING, GRID):
        model, numbers, _ = workload.job
        both = (recursion(np, model, numbers) for recursion in (with_memo.recursion, tables.recursion))
        for theirs, ours in zip(*both, strict=True):
            np.testing.assert_allclose(np.exp(theirs), np.exp(ours), atol=1e-5)


def test_report_keeps_rows_and_a_rerun_replaces_only_its_own(tmp_path):
    order = ["race", "scaling"]
    report = Report(tmp_path, order)
    report.add("race", Row("old", seconds=1), False, "machine one")
    for size in (10, 100):
        report.add("scaling", Row("curve", seconds=size / 10, axis="runs", size=size), False, "machine one")
    again = Report(tmp_path, order)
    again.add(
        "race", Row("new", seconds=2).beside("NumPy", 3, "no").faster(2).within(5), False, "machine two"
    )
    table, text = pd.read_csv(again.csv), again.markdown.read_text(encoding="utf-8")
    assert table["case"].tolist() == ["new", "curve", "curve"]
    assert "| NumPy: 3 s | 1.5 times | no | 2 times; 5 s: **missed** |" in text
    assert "machine one (`scaling`)" in text and "machine two (`race`)" in text
    figure.draw(again.table, tmp_path / "scaling.png")
    assert (tmp_path / "scaling.png").read_bytes().startswith(b"\x89PNG")
