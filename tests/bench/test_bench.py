import json

import numpy as np
import pytest

from evenflow.bench import comparison, report
from evenflow.cli import main

ONE_CASE = ["bench", "ops", "--only", "int64 a // 2 [16]", "--rounds", "2"]


def test_text_states_the_case_and_an_unmet_ratio_fails(capsys):
    assert main([*ONE_CASE, "--min-ratio", "1e6"]) == 1
    printed = capsys.readouterr()
    for fact in ("input [16]", "no backward", "threads", "PyTorch ", "NumPy ", "(= PyTorch's time / ours)"):
        assert fact in printed.out
    assert "is below" in printed.err


def test_json_holds_the_times_behind_the_ratio(capsys):
    assert main([*ONE_CASE, "--json", "--device", "numpy", "--min-ratio", "1e-6"]) == 0
    (case,) = json.loads(capsys.readouterr().out)["cases"]
    assert case["relative_speed"] == case["pytorch"]["best"] / case["evenflow"]["best"]


def test_without_pytorch_it_says_so(capsys, monkeypatch):
    monkeypatch.setattr(comparison, "has_pytorch", lambda: False)
    assert main([*ONE_CASE, "--markdown"]) == 0
    printed = capsys.readouterr().out
    assert report.ALONE in printed
    assert "| `int64 a // 2` | [16]" in printed
    assert "Relative speed" not in printed
    with pytest.raises(SystemExit):
        main([*ONE_CASE, "--min-ratio", "1"])


def test_results_that_differ_are_not_timed(capsys, monkeypatch):
    assert not comparison.agree(np.array([1, 2]), np.array([1, 3]), rounds_more=False)
    assert not comparison.agree(np.array(np.nan), np.array(1.0), rounds_more=True)
    monkeypatch.setattr(comparison, "agree", lambda *results: False)
    assert main(ONE_CASE) == 2
    assert "is not PyTorch's" in capsys.readouterr().err
