"""Tensors print as PyTorch's do, to the character."""

import numpy as np
import pytest
import torch
from harness import DTYPES, agree
from hypothesis import given, settings, strategies as st

import evenflow

SPECIALS = [0.0, -0.0, float("nan"), float("inf"), -float("inf"), 1e8, 1e9, 1e-4, 1e-5, 1000.0, 1001.0, 1.0, -0.5]
OPTIONS = st.fixed_dictionaries(
    {},
    optional={
        "precision": st.integers(0, 9),
        "threshold": st.integers(0, 30),
        "edgeitems": st.integers(0, 3),
        "linewidth": st.integers(5, 100),
        "profile": st.sampled_from(["short", "full"]),
        "sci_mode": st.booleans(),
    },
)


@settings(max_examples=200)
@given(
    st.lists(st.sampled_from([0, 1, 2, 3, 7, 13]), max_size=3),
    st.lists(st.sampled_from(SPECIALS) | st.floats(-2000, 2000) | st.integers(-99, 99), min_size=1, max_size=5),
    st.sampled_from([*DTYPES, "float32", "float32"]),
    OPTIONS,
    st.booleans(),
)
def test_any_tensor_under_any_options(shape, values, dtype, options, requires_grad):
    def text(library):
        tensor = library.tensor(np.resize(np.array(values, float), shape)).to(getattr(library, dtype))
        library.set_printoptions(**options)
        try:
            return repr(tensor.requires_grad_(requires_grad and tensor.is_floating_point()))
        finally:
            library.set_printoptions(profile="default")

    assert text(evenflow) == text(torch)


@pytest.mark.parametrize("shape", [(1001,), (40, 40), (2, 600), (11, 10, 10)])
def test_large_tensors_are_summarised(shape):
    agree(lambda library: str(library.arange(int(np.prod(shape))).view(shape) / 8))


def test_a_summary_reads_only_what_it_shows():
    agree(lambda library: str(library.ones(()).expand(2**30, 2**30)))


@pytest.mark.parametrize(
    "expression",
    [
        *("x.view(-1)", "x.t()", "x.transpose(0, 1)", "x.permute(1, 0)", "x[0]", "x[1:]", "x.unsqueeze(0)"),
        *("x.squeeze()", "x.expand(1, 2, 3)", "x.t().reshape(-1)", "x.clone()", "x.double()", "x.flip(0)", "x.tril()"),
        *("x.split(1)", "x.unbind()", "torch.cat([x, x])", "torch.stack([x])", "x.repeat(1, 1)", "x * x", "x.sum()"),
        *("torch.nn.Parameter(x)", "type('Image', (torch.Tensor,), {})([[1], [2]])"),
        *("f'{x.sum():.2f} {x.sum()} {x[0]}'", "x.shape"),
    ],
)
def test_history_and_class_are_named(expression):
    agree(lambda library: str(eval(expression, {"torch": library, "x": library.ones(2, 3, requires_grad=True)})))


def test_another_device_is_named():
    assert (
        repr(evenflow.ones(2, dtype=evenflow.int8, device="numpy"))
        == "tensor([1, 1], device='numpy', dtype=torch.int8)"
    )
