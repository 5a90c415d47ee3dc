"""`evenflow parity`, on libraries with planted faults and on real ones."""

import ast
import contextlib
import io
import json
import shlex
import sys
from pathlib import Path

import pytest
from processes import output_of

from evenflow.cli import main
from evenflow.parity import cases, comparison, edges, worker
from evenflow.parity.adapters import command
from evenflow.parity.protocol import Refusal, Value
from evenflow.parity.verdicts import Verdict, judged

HERE = Path(__file__).parent
FAULTY = HERE / "faulty.toml"
PERL = shlex.join(["perl", str(HERE / "library.pl")])


def parity(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        status = main(["parity", *map(str, arguments)])
    return status, output.getvalue()


@pytest.fixture
def without_pytorch(monkeypatch):
    """The oracle is then evenflow, which starts in a tenth of the time."""
    monkeypatch.setattr(comparison, "oracle_name", lambda: "evenflow")


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    return tmp_path_factory.mktemp("parity") / "page.html"


@pytest.fixture(scope="module")
def faulty(page):
    narrowed = ["--ops", "add,floor_divide,remainder,abs,neg,sum,mean", "--dtypes", "int32,int64"]
    status, output = parity(FAULTY, *narrowed, "--timeout", 3, "--json", "--html", page)
    report = json.loads(output)
    assert status == 1
    assert report["oracle"].startswith("PyTorch 2.")
    return report["targets"][0]


def example_of(result, verdict, cause):
    (finding,) = [each for each in result["findings"] if each["verdict"] == verdict and cause in each["cause"]]
    return finding["examples"][0]


@pytest.mark.parametrize(
    ("verdict", "cause", "op", "expected", "got"),
    [
        (Verdict.CRASH, "was killed (Abort", "abs", "[7], int64", "no kernel for abs of int64"),
        (Verdict.ACCEPTS, "reductions, with integer input", "mean", "RuntimeError", "0, int"),
        (Verdict.VALUE, "floor_divide truncates toward zero", "floor_divide", "[-4]", "[-3]"),
        (Verdict.VALUE, "wraps around", "sum", "2147483648, int64", "-2147483648, int32"),
        (Verdict.ACCEPTS, "a zero divisor", "floor_divide", "RuntimeError: ZeroDivisionError", "[12345]"),
        (Verdict.CRASH, "empty input: the process hung", "neg", "[], int32", "no answer in 3 s"),
        (Verdict.DTYPE, "reductions: another dtype", "sum", "int64", "int32"),
    ],
)
def test_planted_fault_is_named(faulty, verdict, cause, op, expected, got):
    example = example_of(faulty, verdict, cause)
    assert example["op"] == op
    assert expected in example["expected"]
    assert got in example["got"]


def test_findings_are_worst_first_and_one_fault_is_one_finding(faulty):
    ranks = [Verdict(finding["verdict"]).rank for finding in faulty["findings"]]
    assert ranks == sorted(ranks)
    truncating, _ = [finding for finding in faulty["findings"] if finding["verdict"] == Verdict.VALUE]
    assert sum(len(example["cases"]) for example in truncating["examples"]) >= 8
    assert {row["op"]: row["dtypes"] for row in faulty["rows"]}["abs"] == {"int32": "same", "int64": "crash"}


def test_another_error_class_is_only_a_remark(faulty):
    assert any("ZeroDivisionError where PyTorch raises RuntimeError" in remark for remark in faulty["remarks"])
    assert not any("zero" in each["cause"] and each["examples"][0]["op"] == "remainder" for each in faulty["findings"])


def test_example_can_be_pasted(faulty):
    example = example_of(faulty, Verdict.VALUE, "truncates")
    assert output_of("-c", example["code"] + "\nprint(result.data)", cwd=HERE).endswith("[-3]\n")
    names = {}
    exec(example["oracle_code"], names)
    assert names["result"].tolist() == [-4]


def test_workaround_is_offered_only_if_it_mends_every_case(faulty):
    assert example_of(faulty, Verdict.VALUE, "wraps")["workaround"] == "a.mapped(int, 'int64').sum()"
    # The shorter `(a - a % b) // b` mends the smallest example, but overflows at the limits.
    assert example_of(faulty, Verdict.VALUE, "truncates")["workaround"].startswith("(a // b) - ")
    assert example_of(faulty, Verdict.CRASH, "abs")["workaround"] is None


def test_page_is_self_contained_and_a_targets_text_stays_text(faulty, page):
    html = page.read_text("utf-8")
    assert html.count('"cell-1-abs-int64"') == 3  # the cell, its panel, and the panel's button
    assert "cell-1-abs-int32" not in html
    assert "&lt;b&gt;floats&lt;/b&gt;" in html
    assert not any(text in html for text in ("<b>", "<i>", "\x1b", "<script", "src=", "://"))


def test_text(without_pytorch):
    status, text = parity(FAULTY, "--ops", "add,sum", "--dtypes", "int32")
    assert status == 1
    assert text.startswith("Oracle: evenflow") and "PyTorch is not installed" in text
    assert "max|diff|=4.29e+09  silently different value" in text
    assert "Worst difference: 4,294,967,296 against a tolerance of 0.00e+00" in text
    assert r"[red]not[/red] \x1b[2J" in text


def test_baseline_fails_only_on_what_is_new(without_pytorch, tmp_path, capsys):
    baseline = tmp_path / "baseline.json"
    baseline.write_text(parity(FAULTY, "--ops", "sum", "--dtypes", "int32", "--json")[1])
    assert parity(FAULTY, "--ops", "sum", "--dtypes", "int32", "--baseline", baseline)[0] == 0
    assert parity(FAULTY, "--ops", "sum,mean", "--dtypes", "int32", "--baseline", baseline)[0] == 1
    new = capsys.readouterr().err
    assert "mean(int32): ordinary values" in new and "sum(" not in new


def test_program_in_another_language(without_pytorch):
    status, output = parity("--program", PERL, "--ops", "floor_divide,remainder,abs", "--dtypes", "int16", "--json")
    (result,) = json.loads(output)["targets"]
    assert (status, result["name"]) == (1, "Perl")
    assert [(row["op"], row["verdict"]) for row in result["rows"]] == [
        ("floor_divide", Verdict.VALUE),
        ("remainder", Verdict.SAME),
    ]
    assert "result = int(a / b)" in example_of(result, Verdict.VALUE, "truncates")["code"]


def test_evenflow_is_the_same_and_what_kills_pytorch_does_not_count():
    narrowed = ["--ops", "div_trunc,mul,cumsum,to_int8", "--dtypes", "int32,float32"]
    status, output = parity("evenflow", "evenflow:numpy", "torch", *narrowed, "--json")
    results = json.loads(output)["targets"]
    assert status == 0
    assert [result["name"] for result in results] == ["evenflow", "evenflow:numpy", "PyTorch"]
    assert all(result["not_run"] == 0 and result["counts"]["same"] > 50 for result in results)
    assert results[0]["apart"][0]["got"] == "[-2147483648], int32"


def test_wrong_gradient_through_an_entry_point(without_pytorch, tmp_path, monkeypatch):
    (tmp_path / "plug.toml").write_text(
        'name = "Plug"\nextends = "evenflow"\nops.neg = "-{x}.detach() + {x}.masked_fill({x} == {x}, 0)"'
    )
    (tmp_path / "parity_plug.py").write_text(f"ADAPTER = {str(tmp_path / 'plug.toml')!r}")
    (info := tmp_path / "plug-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: plug\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[evenflow.parity]\nplug = parity_plug:ADAPTER\n")
    monkeypatch.syspath_prepend(tmp_path)
    status, text = parity("plug:numpy", "--ops", "neg", "--dtypes", "float32")
    assert status == 1
    assert "1. [silently different value] neg, in the gradient" in text and "2. [" not in text


def test_other_interpreter_needs_no_evenflow(without_pytorch, tmp_path):
    bare = tmp_path / "python"
    bare.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -I -S "$@"\n')
    bare.chmod(0o755)
    assert parity(FAULTY, "--python", bare, "--ops", "abs", "--dtypes", "int32")[0] == 0
    assert parity("evenflow", "--python", bare)[0] == 2
    assert ast.parse(Path(worker.__file__).read_text("utf-8"), feature_version=(3, 10))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nonesuch"], "no target is called 'nonesuch'"),
        (["missing.toml"], "cannot read the adapter"),
        (["numpy:cuda"], "takes no device"),
        (["evenflow:nowhere"], "cannot make a tensor"),
        (["numpy", "--python", "missing"], "did not start"),
        (["numpy", "--baseline", FAULTY], "as the output of --json"),
        (["--program", "echo hello"], "broke the protocol"),
        ([FAULTY, "--ops", "abs", "--dtypes", "bool"], "none of these ops"),
    ],
)
def test_could_not_run(without_pytorch, arguments, message, capsys):
    assert parity(*arguments) == (2, "")
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("arguments", [[], ["numpy", "--ops", "ad"], ["numpy", "--timeout", "0"], ["--program", "'"]])
def test_bad_arguments(arguments):
    with pytest.raises(SystemExit, match="2"):
        parity(*arguments)


@pytest.mark.parametrize(
    ("text", "message"),
    [('name = "x"', "lacks setup"), ('ops = "add"', "a table of strings"), ('extends = "bad.toml"', "extends itself")],
)
def test_bad_adapter(text, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("bad.toml").write_text(text)
    assert parity("bad.toml") == (2, "")
    assert message in capsys.readouterr().err


def test_case_names_are_unique():
    names = [(case.name, case.unusable) for case in cases.sweep(cases.FAMILIES, edges.DTYPES)]
    assert len(set(names)) == len(names) > 4000


@pytest.mark.parametrize(
    ("expected", "got", "verdict"),
    [
        (("int64", 2**62 + 1), ("int64", 2**62), Verdict.VALUE),
        (("int64", 2**53 + 1), ("float64", 2.0**53), Verdict.VALUE),
        (("float32", 1.0), ("float32", 1.000001), Verdict.SAME),
        (("float32", 1.0), ("float32", 1.0001), Verdict.VALUE),
        (("float32", float("inf")), ("float32", 3e38), Verdict.VALUE),
        (("float32", float("inf")), ("float64", 1e39), Verdict.DTYPE),
        (("float32", float("nan")), ("float32", float("nan")), Verdict.SAME),
        (("float32", 1.0), ("float32", float("nan")), Verdict.VALUE),
        (("bool", True), ("int8", 1), Verdict.DTYPE),
    ],
)
def test_verdict(expected, got, verdict):
    expected, got = (Value(dtype, (1,), (number,)) for dtype, number in (expected, got))
    assert judged(None, expected, got).verdict is verdict
    assert judged(None, expected, Refusal("TypeError", "")).verdict is Verdict.REFUSES


def test_an_adapter_as_windows_saves_it(tmp_path):
    plain = Path(__file__).with_name("faulty.toml").read_text()
    (tmp_path / "plain.toml").write_text(plain)
    (tmp_path / "SAVED.TOML").write_text(plain, "utf-8-sig", newline="\r\n")
    assert command(str(tmp_path / "SAVED.TOML"), "python") == command(str(tmp_path / "plain.toml"), "python")
