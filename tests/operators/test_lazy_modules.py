"""Ops of lazy modules behave as if they had been there all along. Each test needs an interpreter that loaded none."""

import subprocess
import sys

PRELUDE = """
import sys, evenflow
from evenflow import operators
from evenflow.operators.lazy_names import LAZY_NAMES
def loaded():
    return {name for name in LAZY_NAMES if name in sys.modules}
"""


def run(script):
    result = subprocess.run([sys.executable, "-c", PRELUDE + script], capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr


def test_names_are_listed_before_their_modules_load():
    run("""
from evenflow.engine.dispatch.registry import PUBLISHED, Form
owners = {Form.FUNCTION: evenflow, Form.METHOD: evenflow.Tensor, Form.PROPERTY: evenflow.Tensor}
owners |= {Form.SPECIAL: evenflow.special, Form.LINALG: evenflow.linalg}
listed = {form: set(dir(owner)) for form, owner in owners.items()}
assert not hasattr(evenflow, "nothing") and not hasattr(evenflow.linalg, "nothing")
assert LAZY_NAMES and not loaded(), loaded()
owners[Form.FUNCTIONAL] = evenflow.nn.functional  # the layers load the ops that they use
listed[Form.FUNCTIONAL] = set(dir(evenflow.nn.functional))
from evenflow import *
assert nn is evenflow.nn and optim is evenflow.optim
assert trapezoid is evenflow.trapezoid and trapezoid.__module__ == "evenflow"
operators.load_all()
for form, owner in owners.items():
    assert not PUBLISHED[form].keys() - listed[form], PUBLISHED[form].keys() - listed[form]
""")


def test_no_thread_gets_an_op_from_a_half_imported_module():
    run("""
import inspect, threading
from concurrent.futures import ThreadPoolExecutor
sys.setswitchinterval(1e-6)
module, barrier = "evenflow.operators.reductions.calculus", threading.Barrier(8)
def use(n):
    barrier.wait()
    diff = evenflow.Tensor.diff if n % 2 else evenflow.diff
    return sys.modules[module].__spec__._initializing, diff(evenflow.tensor([1, 4], device="numpy")).tolist()
assert list(ThreadPoolExecutor(8).map(use, range(8))) == [(False, [3])] * 8
assert loaded() == {module}
assert "diff" in vars(evenflow) and inspect.isfunction(inspect.getattr_static(evenflow.Tensor, "diff"))
""")
