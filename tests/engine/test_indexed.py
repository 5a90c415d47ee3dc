"""A scatter of halves accumulates in float32, whether it selects most of its target or little of it."""

import pytest

import evenflow as torch


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("size", [2, 20_000])
def test_sums_of_halves_do_not_stall(device, dtype, size):
    ones, place = torch.ones(4096, dtype=dtype, device=device), torch.ones(4096, dtype=torch.int64, device=device)
    target = torch.full((size,), 32, dtype=dtype, device=device)
    assert target.scatter_add(0, place, ones).tolist() == [32, 4128, *[32] * (size - 2)]
    (gradient,) = torch.autograd.grad(target.requires_grad_().gather(0, place), target, ones)
    assert gradient.tolist() == [0, 4096, *[0] * (size - 2)]


@pytest.mark.parametrize("size", [2, 100])
def test_a_bad_index_leaves_a_half_as_it_was(device, size):
    target = torch.zeros(size, dtype=torch.bfloat16, device=device)
    with pytest.raises(RuntimeError, match="index 100 is out of bounds"):
        target.scatter_add_(0, torch.tensor([0, 100], device=device), target.new_ones(2))
    assert not target.any()
