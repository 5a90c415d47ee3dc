"""Each op, in each dtype, on each backend, against PyTorch."""

import itertools
from functools import partial

import pytest
import torch
from harness import (
    DEVICES,
    Input,
    agree,
    agree_or_both_refuse,
    both_refuse,
    built,
    gradients,
    in_pytorch,
    is_drawn_for_gpu,
    noting,
    pytorch_answers,
    tensors_in,
)
from records import RECORDS

from evenflow.engine.dispatch.registry import DECLARATIONS, Form
from evenflow.operators import load_all

load_all()

NO_IN_PLACE_GRADIENT = {"asinh", "acosh", "atanh"}  # in PyTorch
# These answer otherwise on a GPU than on the CPU, in PyTorch too.
TELL_THE_DEVICE = {f"Tensor.{name}" for name in ("__array__", "__dlpack__", "__dlpack_device__", "__repr__", "numpy")}
TELL_THE_DEVICE |= {"get_device", *(f"Tensor.{name}" for name in ("is_cpu", "is_cuda", "share_memory_", "type"))}

DIFFERENTIABLE = [record for record in RECORDS if not record.no_gradient]

each_record = pytest.mark.parametrize("record", RECORDS, ids=lambda record: record.path)


def floating_dtype(record):
    return next((dtype for dtype in ("complex128", "float64", "float32") if dtype in record.dtypes), record.dtypes[-1])


def shares_memory(result, argument):
    return any(each is not None and (each is argument or each is argument._base) for each in (result, result._base))


def in_float32(function):
    def call(first, *rest, **keywords):
        widened = [each.float() if isinstance(each, torch.Tensor) else each for each in (first, *rest)]
        return function(*widened, **keywords).to(first.dtype)

    return call


def test_every_declared_op_has_a_record():
    assert set(DECLARATIONS) == {record.path for record in RECORDS}


def answer(record, sample, dtype, device, library):
    """The result, and for each tensor in it whether it shares the memory of the first argument."""
    positional, keywords = built(sample, library, device)
    function = record.function(library)
    if record.widen_halves and library is torch and dtype in ("float16", "bfloat16"):
        function = in_float32(function)
    result = record.observe(function(*positional, **keywords))
    first = tensors_in(positional, library)[:1]
    return result, [shares_memory(each, *first) for each in tensors_in(result, library) if first]


def first_derivatives(record, sample, device, library):
    """The result, and its gradients."""
    leaves = []
    result = record.observe(record.run(sample, library, device, leaves))
    return result, gradients(library, result, leaves)


def second_derivatives(record, sample, library):
    leaves = []
    result = record.observe(record.run(sample, library, DEVICES[-1], leaves))
    # Squaring makes the incoming gradient depend on the leaves too.
    squares = [each * each for each in tensors_in(result, library) if each.requires_grad]
    return gradients(library, gradients(library, squares, leaves, create_graph=True), leaves)


def has_gradient(record, sample):
    return any(grad.numel() for grad in in_pytorch(partial(first_derivatives, record, sample, "cpu"))[1])


def maps_floats_to_floats(record, sample):
    result = record.observe(in_pytorch(partial(record.run, sample, device="cpu")))
    sides = built(sample, torch, "cpu")[0], result
    return all(any(each.is_floating_point() for each in tensors_in(side, torch)) for side in sides)


def compare_answers(record, dtype, device):
    """Returns, by its position, whether PyTorch answered each sample that is not declared as refused."""
    answered = {}
    for position, sample in enumerate(record.samples_of(dtype)):
        program = partial(answer, record, sample, dtype, device)
        with noting(dtype, sample):
            if sample.error:
                both_refuse(program, sample.error)
            else:
                answered[position] = agree_or_both_refuse(program, record.slack, record.strides)
    return answered


def compare_gradients(record, device):
    # Without a derivative, either the result does not require grad or the call or its backward pass is refused.
    compare = agree_or_both_refuse if record.no_gradient else agree
    for sample in record.answered_samples(floating_dtype(record)):
        with noting(sample):
            compare(partial(first_derivatives, record, sample, device), record.slack, strides=False)


@each_record
@pytest.mark.parametrize("device", DEVICES)
def test_answers(record, device):
    outcomes = [compare_answers(record, dtype, device) for dtype in record.dtypes]
    tried = {position for each in outcomes for position in each}
    never = [position for position in tried if not any(each.get(position) for each in outcomes)]
    assert not never, f"PyTorch refuses the samples at {never} in every dtype: mend them, or declare them `refused`"
    assert bool(tried) == record.answered


@each_record
@pytest.mark.parametrize("device", DEVICES)
def test_gradients(record, device):
    compare_gradients(record, device)


@pytest.mark.parametrize("record", DIFFERENTIABLE, ids=lambda record: record.path)
def test_an_op_on_floats_has_a_gradient_to_compare(record):
    samples = list(record.answered_samples(floating_dtype(record)))
    if not any(has_gradient(record, sample) for sample in samples):
        assert not any(maps_floats_to_floats(record, sample) for sample in samples), "say why in `no_gradient`"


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
    "record", [record for record in DIFFERENTIABLE if not record.no_second_derivative], ids=lambda record: record.path
)
def test_second_derivatives(record):
    def is_useful(sample):
        sizes = [each.numel() for each in tensors_in(built(sample, torch, "cpu")[0], torch)]
        # PyTorch's second derivative of `embedding` leaves out the scaling of its first.
        return max(sizes) > 1 and not sample.kwargs.get("scale_grad_by_freq")

    samples = [sample for sample in record.answered_samples(floating_dtype(record)) if has_gradient(record, sample)]
    programs = ((sample, partial(second_derivatives, record, sample)) for sample in filter(is_useful, samples))
    chosen = list(itertools.islice(((sample, program) for sample, program in programs if pytorch_answers(program)), 2))
    assert chosen or not samples, "say why in `no_second_derivative`"
    for sample, program in chosen:
        with noting(sample):
            agree(program, 10 * record.slack, strides=False)


@pytest.mark.parametrize(
    "record",
    [record for record in RECORDS if record.path in DECLARATIONS and Form.IN_PLACE in DECLARATIONS[record.path].forms],
    ids=lambda record: record.path,
)
def test_in_place_form(record):
    def program(sample, library):
        leaves = None if record.no_gradient or record.path in NO_IN_PLACE_GRADIENT else []
        (first, *rest), keywords = built(sample, library, DEVICES[-1], leaves)
        target = first.clone()
        assert getattr(target, record.path.rpartition(".")[2] + "_")(*rest, **keywords) is target
        return target, gradients(library, target, leaves)

    samples = list(record.answered_samples(floating_dtype(record))) or record.answered_samples("int64")
    samples = [sample for sample in samples if isinstance(sample.args[0], Input)]
    assert samples
    for sample in samples:
        with noting(sample):
            agree(partial(program, sample), record.slack, strides=False)


@pytest.mark.parametrize(
    "record",
    [record for record in DIFFERENTIABLE if record.is_in_place() and record.path != "Tensor.share_memory_"],
    ids=lambda record: record.path,
)
def test_an_in_place_op_refuses_a_leaf(record):
    sample = next(sample for sample in record.answered_samples(floating_dtype(record)) if sample.args[0].grad)

    def program(library):
        positional, keywords = built(sample, library, DEVICES[-1], leaves=[])
        record.function(library)(*positional, **keywords)

    both_refuse(program, RuntimeError)
