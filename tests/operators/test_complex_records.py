"""Each op's first few samples once more, with complex inputs: PyTorch's answer and gradients."""

import itertools
import zlib
from functools import partial

import pytest
from harness import agree, gradients, is_drawn_for_gpu, noting, pytorch_answers
from records import RECORDS

import evenflow
from evenflow.engine.dispatch.registry import DECLARATIONS
from evenflow.operators import load_all

load_all()
pytestmark = pytest.mark.filterwarnings("ignore:.*discards the imaginary part")

SAMPLES = 3
CPU_SHARE = 0.08  # all backends run the same real programs, so a share of the ops covers the splitting on `cpu`
# Their results are lazy views in PyTorch, and copies here.
CONJUGATING = {"conj", "adjoint", "Tensor.H", "Tensor.mH"}
# PyTorch answers some of their complex samples, and they raise NotImplementedError.
LACKING = {
    *("scatter_reduce", "Tensor.scatter_reduce_", "index_reduce", "Tensor.index_reduce_", "mode", "searchsorted"),
    *(f"{name}_window" for name in ("bartlett", "blackman", "hamming", "hann", "kaiser")),
    *(f"nn.functional.{name}" for name in ("instance_norm", "multi_head_attention_forward")),
}
# The order of a scan decides which multiple of 2 pi the imaginary part has.
OBSERVERS = {"logcumsumexp": lambda result: result.exp()}

TAKING_COMPLEX = [
    record
    for record in RECORDS
    if {"float32", "float64"} & set(record.dtypes)
    and evenflow.complex128 in DECLARATIONS[record.path].accepts
    and record.path not in LACKING
]


def answer(record, sample, device, differentiates, library):
    leaves = [] if differentiates else None
    result = OBSERVERS.get(record.path, record.observe)(record.run(sample, library, device, leaves))
    return gradients(library, result, leaves) if differentiates else result


def compare(record, dtype, device):
    # Each part of a complex result carries the rounding errors of both parts.
    slack = record.slack * (4 if dtype == "complex128" else 20)
    for sample in itertools.islice(record.answered_samples(dtype), SAMPLES):
        value, derivatives = (partial(answer, record, sample, device, flag) for flag in (False, True))
        with noting(sample):
            agree(value, slack, record.strides and record.path not in CONJUGATING)
            if not record.no_gradient and pytorch_answers(derivatives):
                agree(derivatives, slack, strides=False)


def each(records):
    return pytest.mark.parametrize("record", records, ids=lambda record: record.path)


@each(TAKING_COMPLEX)
def test_on_numpy(record):
    compare(record, "complex128", "numpy")


@each([record for record in TAKING_COMPLEX if zlib.crc32(record.path.encode()) < CPU_SHARE * 2**32])
def test_on_cpu(record):
    compare(record, "complex64", "cpu")


@each([record for record in TAKING_COMPLEX if is_drawn_for_gpu(record.path, "complex64")])
def test_on_a_gpu(record, gpu):
    compare(record, "complex64", gpu)
