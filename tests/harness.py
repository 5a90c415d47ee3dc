"""Runs one call in evenflow and in PyTorch, and compares the whole answer."""

import contextlib
import functools
import os
import warnings
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

import numpy as np
import pytest
import torch

import evenflow
from evenflow.runtime import _DRIVERS

DEVICES = ["cpu", "numpy"]
# Naming a GPU makes its absence a failure. A GPU's kernels are slow to compile, so it gets a share of the op tests.
GPU = os.environ.get("TEST_GPU", "opencl")
GPU_SHARE = float(os.environ.get("TEST_GPU_SHARE", "0.015"))
INTEGERS = ["uint8", "int8", "int16", "int32", "int64"]
FLOATS = ["float16", "bfloat16", "float32", "float64"]
COMPLEX = ["complex64", "complex128"]
DTYPES = ["bool", *INTEGERS, *FLOATS]
TAIL = 67  # past the widest vector, with some left over

# (rtol, atol): those of torch.testing.assert_close.
TOLERANCE = {"float16": (1e-3, 1e-5), "bfloat16": (1.6e-2, 1e-5), "float32": (1.3e-6, 1e-5), "float64": (1e-7, 1e-7)}
TOLERANCE |= {"complex64": TOLERANCE["float32"], "complex128": TOLERANCE["float64"]}
# How a library refuses a call. A test's own mistake raises a NameError, AttributeError, KeyError or AssertionError in
# both libraries alike, so those count only where a test names them.
REFUSALS = (RuntimeError, TypeError, ValueError, IndexError, OverflowError)


@dataclass
class Input:
    """A tensor argument, which each library builds for itself."""

    values: np.ndarray
    dtype: str
    layout: str = "contiguous"  # or "gapped", "reversed" (its dimensions, in memory), "channels_last"
    grad: bool = True

    def build(self, library, device):
        made = library.tensor(self.values).to(device, getattr(library, self.dtype))
        shape, order = tuple(made.shape), list(reversed(range(made.ndim)))
        if self.layout == "gapped" and shape:
            made = made.new_zeros(*shape[:-1], 3 * shape[-1] + 1)[..., 1::3].copy_(made)
        elif self.layout == "reversed":
            made = made.permute(order).contiguous().permute(order)
        elif self.layout == "channels_last":
            made = made.contiguous(memory_format=library.channels_last)
        return made.detach()


@dataclass
class Attribute:
    """An argument such as `Attribute("float64")` or `Attribute("channels_last")`."""

    name: str


class Maker:
    """Seeded inputs of the dtype under test."""

    def __init__(self, dtype, seed=""):
        self.dtype = dtype
        self.rng = np.random.default_rng(zlib.crc32(f"{seed}{dtype}".encode()))

    def __call__(self, *shape, low=-9, high=9, dtype=None, nonzero=False, **options):
        dtype = dtype or self.dtype
        if dtype in FLOATS:
            values = self.rng.uniform(low, high, shape)
        elif dtype in COMPLEX:
            values = self.rng.uniform(low, high, shape) + 1j * self.rng.uniform(low, high, shape)
        else:
            low, high = (0, 1) if dtype == "bool" else (max(low, 0) if dtype == "uint8" else low, high)
            values = self.rng.integers(int(np.ceil(low)), max(int(high), int(np.ceil(low))) + 1, shape)
        return Input(np.where(values == 0, 1, values) if nonzero else np.asarray(values), dtype, **options)

    def of(self, values, dtype=None, **options):
        return Input(np.asarray(values), dtype or self.dtype, **options)

    def varied(self, **options):
        """The inputs that every op should meet: 0-dim, empty, vector-tail and non-contiguous."""
        yield from (self(**options), self(0, 3, **options), self(TAIL, **options))
        yield self(3, 11, layout="gapped", **options)


@dataclass
class Sample:
    args: tuple
    kwargs: dict
    error: type | tuple | None = None  # what PyTorch raises, if it refuses the sample in every dtype

    def __repr__(self):
        return f"args={self.args} kwargs={self.kwargs}"[:1500]

    def refused_if(self, condition):
        return replace(self, error=REFUSALS) if condition else self


def args(*positional, **keywords):
    """A sample that PyTorch answers in at least one of the record's dtypes."""
    return Sample(positional, keywords)


def refused(*positional, **keywords):
    """A sample that PyTorch refuses in every dtype."""
    return Sample(positional, keywords, REFUSALS)


def all_refused(samples, error=REFUSALS):
    """The samples of a shared helper, declared as `refused` ones."""
    return [replace(sample, error=error) for sample in samples]


@dataclass
class Record:
    """How to test one declared op. It runs for every dtype, so PyTorch's refusals are compared too."""

    path: str  # "add", "Tensor.view" or "nn.functional.relu"
    samples: Callable[[Maker], Iterable[Sample]]
    dtypes: list = field(default_factory=lambda: DTYPES)
    slack: float = 1  # multiplies the tolerances, for ops that add up many roundings
    strides: bool = True
    widen_halves: bool = False  # where PyTorch rounds intermediate values to a half, compare with its float32 answer
    answered: bool = True  # False where PyTorch needs an accelerator to answer
    observe: Callable = lambda result: result  # what to compare, where PyTorch leaves the rest unspecified
    call: Callable | None = None  # how programs reach the op, if not by its name
    no_gradient: str = ""  # why an op that maps floats to floats has no gradient to compare
    no_second_derivative: str = ""  # likewise

    def function(self, library):
        return self.call or find(library, self.path)

    def samples_of(self, dtype):
        return list(self.samples(Maker(dtype, self.path)))

    def answered_samples(self, dtype):
        """Yields the samples of a dtype that PyTorch answers when no input requires grad."""
        for sample in self.samples_of(dtype):
            if not sample.error and pytorch_answers(functools.partial(self.run, sample, device="cpu")):
                yield sample

    def is_in_place(self):
        return self.path.endswith("_") and not self.path.endswith("__")

    def run(self, sample, library, device, leaves=None):
        """The op's result. With a list for `leaves`, floating inputs require grad and are added to it."""
        positional, keywords = built(sample, library, device, leaves)
        if leaves and (self.is_in_place() or "inplace" in keywords):  # a leaf may not be written to
            positional = positional[0].clone(), *positional[1:]
        return self.function(library)(*positional, **keywords)


def is_drawn_for_gpu(*names):
    return zlib.crc32(repr(names).encode()) < GPU_SHARE * 2**32


def unary(**options):
    return lambda make: map(args, make.varied(**options))


def binary(scalar=True, **options):
    """Samples of a pointwise op. The options shape the second operand, and `scalar` says if it may be a number."""

    def samples(make):
        yield args(make(), make(**options))
        yield args(make(0, 3), make(3, **options))
        yield args(make(TAIL), make(TAIL, **options))
        yield args(make(3, 11, layout="gapped"), make(3, 1, **options))
        yield args(make(TAIL), 3).refused_if(not scalar)

    return samples


def find(library, path):
    found = functools.reduce(getattr, path.split("."), library)
    return found if callable(found) else lambda tensor: getattr(tensor, path.rpartition(".")[2])


def is_inexact(tensor):
    return tensor.is_floating_point() or tensor.is_complex()


def to_numpy(tensor):
    tensor = tensor.detach().cpu().resolve_conj().resolve_neg()
    return (
        np.array(tensor.tolist()).reshape(tuple(tensor.shape))
        if "bfloat16" in str(tensor.dtype)
        else tensor.numpy(force=True)
    )


def assert_same(got, want, slack=1, strides=True):
    """`got` is evenflow's, and `want` PyTorch's: tensors, Python values or sequences of them."""
    if isinstance(want, torch.Tensor):
        assert isinstance(got, evenflow.Tensor)
        assert (str(got.dtype), tuple(got.shape)) == (str(want.dtype), tuple(want.shape))
        assert got.requires_grad == want.requires_grad
        if strides and want.numel():
            steps = [[step for size, step in zip(t.shape, t.stride(), strict=True) if size > 1] for t in (got, want)]
            assert steps[0] == steps[1], "strides"
        if is_inexact(want):
            rtol, atol = TOLERANCE[str(want.dtype).removeprefix("torch.")]
            np.testing.assert_allclose(
                *(to_numpy(each).astype(complex if want.is_complex() else float) for each in (got, want)),
                rtol * slack,
                atol * slack,
            )
        else:
            np.testing.assert_array_equal(to_numpy(got), to_numpy(want))
    elif isinstance(want, list | tuple):
        assert len(got) == len(want)
        for ours, theirs in zip(got, want, strict=True):
            assert_same(ours, theirs, slack, strides)
    elif isinstance(want, np.ndarray | float | complex):
        np.testing.assert_allclose(got, want, rtol=1e-6 * slack, strict=True)
    else:
        assert repr(got) == repr(want)


def agree(program, slack=1, strides=True):
    """`program(library)` gives the same answer in both libraries. An error in either fails the test."""
    want = in_pytorch(program)
    assert_same(program(evenflow), want, slack, strides)


def both_refuse(program, error=REFUSALS):
    """`program(library)` raises `error` in PyTorch, and an error of the same built-in class in evenflow."""
    with pytest.raises(error) as refusal:
        in_pytorch(program)
    assert_refuses(program, refusal.value)


def agree_or_both_refuse(program, slack=1, strides=True):
    """For a sweep that mixes answers and refusals. Returns whether PyTorch answered, which the sweep must count."""
    try:
        want = in_pytorch(program)
    except REFUSALS as refusal:
        assert_refuses(program, refusal)
        return False
    assert_same(program(evenflow), want, slack, strides)
    return True


def in_pytorch(program):
    with warnings.catch_warnings(action="ignore"):
        return program(torch)


def pytorch_answers(program):
    try:
        in_pytorch(program)
    except REFUSALS:
        return False
    return True


def assert_refuses(program, refusal):
    """evenflow raises an error of the built-in class of PyTorch's `refusal`."""
    builtin = next(base for base in type(refusal).__mro__ if base.__module__ == "builtins")
    with warnings.catch_warnings(action="ignore"), contextlib.suppress(builtin):
        program(evenflow)
        for driver in _DRIVERS:  # a GPU reports a bad index at its next read
            driver.synchronize()
        pytest.fail(f"no error, where PyTorch raises {refusal!r}")


@contextlib.contextmanager
def noting(*facts):
    """Adds the facts to an error, so that a failure in a loop names its case."""
    try:
        yield
    except Exception as error:
        error.add_note(" ".join(map(str, facts)))
        raise


def built(sample, library, device, leaves=None):
    """The sample's arguments in one library. With a list for `leaves`, floating tensors require grad."""
    device = device if library is evenflow else "cpu"

    def build(value):
        if isinstance(value, Input):
            tensor = value.build(library, device)
            if leaves is not None and value.grad and is_inexact(tensor):
                leaves.append(tensor.requires_grad_())
            return tensor
        if isinstance(value, Attribute):
            return getattr(library, value.name)
        return type(value)(map(build, value)) if isinstance(value, list | tuple) else value

    return build(sample.args), {key: device if key == "device" else build(v) for key, v in sample.kwargs.items()}


def tensors_in(result, library):
    if isinstance(result, list | tuple):
        return [tensor for part in result for tensor in tensors_in(part, library)]
    return [result] if isinstance(result, library.Tensor) else []


def _weights(library, output):
    turns = np.exp(1j * np.arange(output.numel()))
    return library.tensor(turns if output.is_complex() else turns.real, dtype=output.dtype, device=output.device).view(
        output.shape
    )


def gradients(library, outputs, leaves, create_graph=False):
    """The gradients of a fixed, uneven weighting of the outputs."""
    outputs = [output for output in tensors_in(outputs, library) if output.requires_grad]
    if not outputs:
        return []
    weights = [_weights(library, output) for output in outputs]
    found = library.autograd.grad(outputs, leaves, weights, allow_unused=True, create_graph=create_graph)
    return [library.zeros_like(leaf) if grad is None else grad for leaf, grad in zip(leaves, found, strict=True)]
