"""Ties, whose order PyTorch leaves open, and searches in long sequences."""

import math

import numpy as np
import pytest
from harness import agree

import evenflow


@pytest.mark.parametrize("descending", [False, True])
def test_ties_keep_the_lowest_index_first(device, descending):
    values = np.random.default_rng(0).integers(0, 4, 1000)
    expected = np.argsort(-values if descending else values, kind="stable").tolist()
    x = evenflow.tensor(values, device=device)
    assert x.sort(descending=descending).indices.tolist() == x.argsort(descending=descending).tolist() == expected
    for k in (1, 300):
        assert x.topk(k, largest=descending).indices.tolist() == expected[:k]


def test_nan_is_the_largest_and_zeros_are_equal(device):
    x = evenflow.tensor([0.0, math.nan, math.inf, -0.0, math.nan, 0.0], device=device)
    assert x.argsort().tolist() == [0, 3, 5, 2, 1, 4]
    assert x.topk(6).indices.tolist() == [1, 4, 2, 0, 3, 5]
    assert [x.topk(1, largest=flag).indices.item() for flag in (True, False)] == [1, 0]


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_long_search(device, side):
    rng = np.random.default_rng(0)
    line, values = np.sort(rng.integers(0, 5000, 10_001)), rng.integers(-9, 5009, 100_003)
    found = evenflow.searchsorted(*(evenflow.tensor(each, device=device) for each in (line, values)), side=side)
    np.testing.assert_array_equal(found.cpu().numpy(), np.searchsorted(line, values, side))


@pytest.mark.parametrize("dtype", ["uint8", "int64", "float32", "bfloat16", "float64"])
@pytest.mark.parametrize("largest", [True, False])
def test_the_top_few_of_long_lines_are_the_start_of_their_sort(dtype, largest):
    evenflow.manual_seed(0)
    lines = (evenflow.randn(6, 3001) * 40 + 128).clamp(0, 255).to(getattr(evenflow, dtype))
    lines[1], lines[2, -1] = lines[1].sort().values, 255 * largest
    if lines.is_floating_point():
        lines[3, [0, 77, 3000]], lines[4, :50] = float("nan"), float("nan")
    for given, dim in ((lines, 1), (lines.T, 0), (lines[:3].view(3, 1, -1), 2), (lines[3], 0), (lines * 0, 1)):
        for count in (2, 9):
            wanted = given.argsort(dim=dim, descending=largest).narrow(dim, 0, count)
            assert given.topk(count, dim, largest).indices.tolist() == wanted.tolist()


@pytest.mark.parametrize("dim", [0, 1])
def test_an_input_large_enough_to_be_cut_into_parts(dim):
    def program(library):
        library.manual_seed(0)
        values = library.randperm(450 * 451).view(450, 451).float()
        return (
            values.median(dim),
            (values % 7).mode(dim).values,
            values.histc(9),
            values.histogram(9, weight=values * 0 + 1),
        )

    agree(program)
