"""Each op, in each dtype, on each backend, against PyTorch."""

import itertools

import pytest
import torch
from harness import (
    DEVICES,
    Input,
    Maker,
    agree_or_both_refuse,
    built,
    gradients,
    is_drawn_for_gpu,
    noting,
    tensors_in,
)
from records import RECORDS

from evenflow.engine.dispatch.registry import DECLARATIONS, Form
from evenflow.operators import load_all

load_all()

DIFFERENTIABLE_ONCE = {"digamma", "special.psi"}  # their second derivative raises NotImplementedError
# These answer otherwise on a GPU than on the CPU, in PyTorch too.
TELL_THE_DEVICE = {f"Tensor.{name}" for name in ("__array__", "__dlpack__", "__dlpack_device__", "__repr__", "numpy")}
TELL_THE_DEVICE |= {"get_device", *(f"Tensor.{name}" for name in ("is_cpu", "is_cuda", "share_memory_", "type"))}

each_record = pytest.mark.parametrize("record", RECORDS, ids=lambda record: record.path)


def samples_of(record, dtype):
    return list(record.samples(Maker(dtype, record.path)))


def floating_dtype(record):
    return next((dtype for dtype in ("float64", "float32") if dtype in record.dtypes), record.dtypes[-1])


def shares_memory(result, argument):
    return any(each is not None and (each is argument or each is argument._base) for each in (result, result._base))


def in_float32(function):
    def call(first, *rest, **keywords):
        widened = [each.float() if isinstance(each, torch.Tensor) else each for each in (first, *rest)]
        return function(*widened, **keywords).to(first.dtype)

    return call


def test_every_declared_op_has_a_record():
    assert set(DECLARATIONS) == {record.path for record in RECORDS}


def compare_answers(record, dtype, device):
    """Returns how many samples PyTorch answered."""
    answered = 0
    for sample in samples_of(record, dtype):

        def program(library, sample=sample):
            positional, keywords = built(sample, library, device)
            function = record.function(library)
            if record.widen_halves and library is torch and dtype in ("float16", "bfloat16"):
                function = in_float32(function)
            result = record.observe(function(*positional, **keywords))
            first = tensors_in(positional, library)[:1]
            return result, [shares_memory(each, *first) for each in tensors_in(result, library) if first]

        with noting(dtype, sample):
            answered += agree_or_both_refuse(program, record.slack, record.strides)
    return answered


def compare_gradients(record, device):
    for sample in samples_of(record, floating_dtype(record)):

        def program(library, sample=sample):
            leaves = []
            positional, keywords = built(sample, library, device, leaves)
            result = record.observe(record.function(library)(*positional, **keywords))
            return result, gradients(library, result, leaves)

        with noting(sample):
            agree_or_both_refuse(program, record.slack, strides=False)


@each_record
@pytest.mark.parametrize("device", DEVICES)
def test_answers(record, device):
    answered = sum(compare_answers(record, dtype, device) for dtype in record.dtypes)
    assert answered or not record.answered, "PyTorch refused every sample"


@each_record
@pytest.mark.parametrize("device", DEVICES)
def test_gradients(record, device):
    compare_gradients(record, device)


@pytest.mark.parametrize(
    ("record", "dtype"),
    [
        pytest.param(record, dtype, id=f"{record.path}-{dtype}")
        for record in RECORDS
        for dtype in [*record.dtypes, "gradients"]
        if record.path not in TELL_THE_DEVICE and is_drawn_for_gpu(record.path, dtype)
    ],
)
def test_on_a_gpu(record, dtype, gpu):
    if dtype == "gradients":
        compare_gradients(record, gpu)
    else:
        compare_answers(record, dtype, gpu)


@pytest.mark.parametrize(
    "record", [record for record in RECORDS if record.path not in DIFFERENTIABLE_ONCE], ids=lambda record: record.path
)
def test_second_derivatives(record):
    def is_useful(sample):
        # PyTorch's second derivative of `embedding` leaves out the scaling of its first.
        sizes = [each.numel() for each in tensors_in(built(sample, torch, "cpu")[0], torch)]
        return max(sizes, default=0) > 1 and not sample.kwargs.get("scale_grad_by_freq")

    for sample in itertools.islice(filter(is_useful, samples_of(record, floating_dtype(record))), 2):

        def program(library, sample=sample):
            leaves = []
            positional, keywords = built(sample, library, DEVICES[-1], leaves)
            result = record.observe(record.function(library)(*positional, **keywords))
            # Squaring makes the incoming gradient depend on the leaves too.
            squares = [each * each for each in tensors_in(result, library) if each.requires_grad]
            first = gradients(library, squares, leaves, create_graph=True)
            return gradients(library, first, leaves)

        try:
            program(torch)
        except (RuntimeError, ValueError, TypeError, IndexError):
            continue
        with noting(sample):
            agree_or_both_refuse(program, 10 * record.slack, strides=False)


@pytest.mark.parametrize(
    "record",
    [record for record in RECORDS if record.path in DECLARATIONS and Form.IN_PLACE in DECLARATIONS[record.path].forms],
    ids=lambda record: record.path,
)
def test_in_place_form(record):
    name = record.path.rpartition(".")[2] + "_"
    for sample in samples_of(record, floating_dtype(record)):
        if not isinstance(sample.args[0], Input):
            continue

        def program(library, sample=sample):
            leaves = []
            (first, *rest), keywords = built(sample, library, DEVICES[-1], leaves)
            target = first.clone()
            assert getattr(target, name)(*rest, **keywords) is target
            return target, gradients(library, target, leaves)

        with noting(sample):
            agree_or_both_refuse(program, record.slack, strides=False)
