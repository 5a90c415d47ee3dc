"""Sizes and values at the limits of 64 bits and of memory."""

import pytest

import evenflow as torch

MAKERS = {
    **{name: getattr(torch, name) for name in ("empty", "zeros", "ones", "arange", "hann_window", "FloatTensor")},
    "full": lambda n: torch.full((n,), 1),
    "eye": torch.eye,
    "tril_indices": lambda n: torch.tril_indices(n, 2),
    "linspace": lambda n: torch.linspace(0, 1, n),
    "logspace": lambda n: torch.logspace(0, 1, n),
    "small steps": lambda n: torch.arange(0, 1, 1 / n),
    "empty_strided": lambda n: torch.empty_strided((2,), (n,)),
    "new_zeros": lambda n: torch.ones(1).new_zeros(n),
    "ones_like": lambda n: torch.ones_like(torch.ones(1).expand(n)),
    "tensor": lambda n: torch.tensor(range(n)),
    "resize_": lambda n: torch.ones(1).resize_(n),
    "repeat": lambda n: torch.ones(4).repeat(n),
    "repeat_interleave": lambda n: torch.ones(4).repeat_interleave(n),
    "repeat_interleave by counts": lambda n: torch.ones(4).repeat_interleave(torch.tensor([n] * 4)),
    "cat": lambda n: torch.cat([torch.ones(1, dtype=torch.int8).expand(n)] * 4),
    "stack": lambda n: torch.stack([torch.ones(1, dtype=torch.int8).expand(n)] * 4),
    "diag_embed": lambda n: torch.ones(1).diag_embed(n),
    "expand": lambda n: torch.ones(1).expand(n, n),
    "as_strided": lambda n: torch.ones(4).as_strided((5,), (n,)),
    "as_strided offset": lambda n: torch.ones(4).as_strided((1,), (1,), 4 * n),
    **{
        name: lambda n, name=name: getattr(torch.ones(1).expand(n), name)()
        for name in ("contiguous", "clone", "double", "unbind", "flipud", "tolist", "neg")
    },
}


@pytest.mark.parametrize("size", [2**50, 2**62], ids=["beyond memory", "beyond 64 bits"])
@pytest.mark.parametrize("name", MAKERS)
def test_an_impossible_size_is_refused_at_once(name, size, device):
    with torch.device(device), pytest.raises(RuntimeError):
        MAKERS[name](size)


def test_views_of_a_vast_expansion_cost_nothing():
    vast = torch.tensor([1.0, 2.0]).expand(2**58, 2)
    assert vast.numel() == 2**59
    assert vast.chunk(2)[1].t()[:, -1].tolist() == [1, 2]


def test_a_stride_that_is_never_taken_may_be_vast(device):
    x = torch.arange(4.0, device=device)
    assert (x.as_strided((1, 2), (2**63 - 1, 1), 1) + 1).tolist() == [[2, 3]]
    assert (x.as_strided((0,), (1,), 2**70) + 1).tolist() == []


def test_integers_above_2_to_the_53_are_exact(device):
    value = 2**62 + 1
    with torch.device(device):
        x = torch.zeros(1, dtype=torch.int64)
        made = [torch.full((1,), value), torch.full_like(x, value), x.new_full((1,), value), torch.fill(x, value)]
        made += [torch.tensor([value]), torch.arange(value, value + 1), torch.scalar_tensor(value, dtype=torch.int64)]
    assert [each.item() for each in made] == [value] * len(made)
