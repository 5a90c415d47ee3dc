"""A tensor gets new data in the middle of an op, as from another thread. The op answers for either data, or raises.

Python switches threads at calls, so a profile function that rebinds the tensor at each call in turn tries every order.
"""

import itertools
import sys

import pytest

import evenflow as torch

OPS = {
    "pointwise": lambda x: x + 1,
    "sum": lambda x: x.sum(),
    "scan": lambda x: x.cumsum(0),
    "sort": lambda x: x.argsort(),
    "gather": lambda x: x[x.new_tensor([-1, 0], dtype=torch.int64)],
    "scatter": lambda x: torch.zeros(64, 8, device=x.device).index_copy_(0, torch.arange(8, device=x.device), x),
    "search": lambda x: torch.searchsorted(x, torch.full((8, 1), 1e4, device=x.device)),
    "product": lambda x: torch.ones(8, 8, device=x.device) @ x,
    "replayed": lambda x: torch.nn.functional.layer_norm(x, [8]),
    "view": lambda x: x.t(),
    "slice": lambda x: x[1:],
    "read": lambda x: x,
}


def outcome(op, x):
    try:
        return op(x).tolist()
    except (RuntimeError, IndexError, TypeError):
        return None


def outcomes(op, before, after):
    """The outcome when the tensor is rebound at the first call, at the second, and so on."""
    for moment in itertools.count():
        x, events = before.detach(), itertools.count()

        def profile(frame, event, argument, x=x, events=events, moment=moment):
            if next(events) == moment:
                x.data = after

        sys.setprofile(profile)
        try:
            found = outcome(op, x)
        finally:
            sys.setprofile(None)
        yield found
        if next(events) <= moment:
            return


def square(device):
    return torch.arange(64.0, device=device).view(8, 8)


def on_devices(names):
    """`cpu` checks operands natively. The other backends share one check in Python, for which two ops are enough."""
    return pytest.mark.parametrize(
        ("name", "device"), [*((name, "cpu") for name in names), ("pointwise", "numpy"), ("sum", "numpy")]
    )


@on_devices(OPS)
def test_a_conversion(name, device):
    op, single = OPS[name], square(device)
    for before, after in itertools.permutations([single, single.double()]):
        allowed = [outcome(op, before), outcome(op, after), None]
        found = list(outcomes(op, before, after))
        assert all(each in allowed for each in found)
        assert found[-1] == allowed[0]


@on_devices(OPS)
def test_smaller_data(name, device):
    # The memory after the smaller tensor's buffer holds NaNs, which would show in an answer that read them.
    memory = torch.full((64,), torch.nan).numpy()
    memory[:16] = 1
    op, before, after = OPS[name], square(device), torch.from_numpy(memory[:16]).view(2, 8).to(device)
    allowed = [outcome(op, before), outcome(op, after), None]
    assert all(each in allowed for each in outcomes(op, before, after))


@pytest.mark.parametrize(
    "op",
    [
        lambda x: torch.nn.functional.interpolate(x, (8, 3), mode="bilinear"),
        lambda x: torch.nn.functional.grid_sample(x, torch.ones(1, 1, 1, 2), align_corners=True),
        lambda x: torch.nn.functional.adaptive_max_pool2d(x, 3),
    ],
)
def test_a_kernel_that_computes_its_own_offsets_stays_inside_smaller_data(op):
    memory = torch.full((64,), torch.nan).numpy()
    memory[:16] = 1
    before, after = square("cpu").view(1, 1, 8, 8), torch.from_numpy(memory[:16]).view(1, 1, 2, 8)
    op(before)
    assert set(outcomes(lambda x: op(x).isnan().any(), before, after)) <= {False, None}


@on_devices(["pointwise", "sum", "scan", "product", "read"])
def test_other_strides(name, device):
    op, before, after = OPS[name], square(device), (square(device) ** 2).t()
    allowed = [outcome(op, before), outcome(op, after), None]
    assert all(each in allowed for each in outcomes(op, before, after))
