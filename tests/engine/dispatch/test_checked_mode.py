"""Checked mode raises where PyTorch silently loses information, and nowhere else."""

import threading
from math import inf, nan

import numpy as np
import pytest
from harness import DEVICES, TAIL, Maker, built
from hypothesis import given, strategies as st
from records import RECORDS

import evenflow as torch
from evenflow import CheckError, float16, float32, float64, int8, int16, int32, int64, uint8
from evenflow.nn import functional

MAX, MIN = 2**63 - 1, -(2**63)
NO_INTEGER = "no integer dtype would hold it; float64 comes nearest"


@pytest.fixture
def t(device):
    return lambda values, dtype=None: torch.tensor(values, dtype=dtype, device=device)


def message_of(program):
    program()  # it is silent outside the mode, and leaves its plan behind
    with torch.checked(), pytest.raises(CheckError) as caught:
        program()
    return str(caught.value)


def assigned(target, key, value):
    target[key] = value


@pytest.mark.parametrize(
    ("program", "op", "dtype", "index", "operands", "holder"),
    [
        (lambda t: t([0, 2**31 - 1], int32) + 1, "add", "int32", [1], "2147483647 and 1", "int64"),
        (lambda t: t([[5], [3]], uint8) - t([1, 4, 9], uint8), "sub", "uint8", [0, 2], "5 and 9", "int16"),
        (lambda t: t([1] * TAIL + [200, 300], int16) * 200, "mul", "int16", [TAIL], "200 and 200", "int32"),
        (lambda t: t([1], int8).add(t([2], int8), alpha=64), "add", "int8", [0], "1 and 2 and 64", "int16"),
        (lambda t: t([9], uint8).sub(t([5], uint8), alpha=2), "sub", "uint8", [0], "9 and 5 and 2", "int16"),
        (lambda t: -t([0, 1], uint8), "neg", "uint8", [1], "1", "int16"),
        (lambda t: t(-128, int8).abs(), "abs", "int8", [], "-128", "int16"),
        (lambda t: t([-128], int8) // -1, "floor_divide", "int8", [0], "-128 and -1", "int16"),
        (lambda t: t([-128], int8).div(-1, rounding_mode="trunc"), "div", "int8", [0], "-128 and -1", "int16"),
        (lambda t: t([11, 12], int8).square(), "pow", "int8", [1], "12 and 2", "int16"),
        (lambda t: t([2, 100], int8) ** 7, "pow", "int8", [0], "2 and 7", "int64"),
        (lambda t: 2 ** t([30, 31], int32), "pow", "int32", [1], "2 and 31", "int64"),
        (lambda t: t([100], int8).lcm(t([7], int8)), "lcm", "int8", [0], "100 and 7", "int16"),
        (lambda t: t([-128], int8).gcd(t([0], int8)), "gcd", "int8", [0], "-128 and 0", "int16"),
        (lambda t: t([100, 100], int8).sum(dtype=int8), "sum", "int8", [], "int8[2] (100, 100)", "int16"),
        (lambda t: t([9, 99, 99], int8).cumsum(0, dtype=int8), "cumsum", "int8", [2], "int8[3] (9, 99, 99)", "int16"),
        (
            lambda t: t([[2], [99]], int8) @ t([2], int8),
            "matmul",
            "int8",
            [1],
            "int8[2, 1] (2, 99) and int8[1] (2)",
            "int16",
        ),
    ],
)
def test_overflow_message(t, program, op, dtype, index, operands, holder):
    assert message_of(lambda: program(t)) == (
        f"{op}: the result overflows {dtype} at index {index}, for {operands}; {holder} would hold it"
    )


@pytest.mark.parametrize(
    ("op", "program"),
    [
        ("add", lambda t: t([MAX]) + 1),
        ("sub", lambda t: t([MIN]) - 1),
        ("mul", lambda t: t([2**32]) * 2**32),
        ("pow", lambda t: t([3]) ** 1000),
        ("addcmul", lambda t: t([MAX]).addcmul(t([1]), t([1]))),
        ("sum", lambda t: t([[1, 2**62], [1, 2**62]]).sum(0)),
        ("prod", lambda t: t([2**32, 2**32]).prod()),
        ("cumsum", lambda t: t([MAX, 1, -5]).cumsum(0)),
        ("cumprod", lambda t: t([2**32, 2**31, 0]).cumprod(0)),
        ("trace", lambda t: t([[MAX, 0], [0, 1]]).trace()),
        ("mm", lambda t: t([[2**31] * 2] * 2).mm(t([[2**31] * 2] * 2))),
        ("dot", lambda t: t([2**62, 2**62]).dot(t([2**62 + 4, -(2**62)]))),  # in float64 the terms cancel
        ("addmm", lambda t: t([[MAX]]).addmm(t([[1]]), t([[1]]))),
        ("einsum", lambda t: torch.einsum("i,i", t([2**31] * 2), t([2**31] * 2))),
        ("linear", lambda t: functional.linear(t([[2**62]]), t([[2]]))),
        ("conv1d", lambda t: functional.conv1d(t([[[2**62, 2**62]]]), t([[[1, 1]]]))),
    ],
)
def test_int64_overflow(t, op, program):
    message = message_of(lambda: program(t))
    assert message.startswith(f"{op}: the result overflows int64 at index [")
    assert message.endswith(NO_INTEGER)


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (lambda t: t([1], uint8) > -1, "gt: the scalar -1 does not fit uint8; int16 would hold it"),
        (lambda t: t([1], int8) * 2**31, "mul: the scalar 2147483648 does not fit int8; int64 would hold it"),
        (lambda t: t([1]) == 2**63, f"eq: the scalar {2**63} does not fit int64; {NO_INTEGER}"),
        (lambda t: t([1], float16) + 1e5, "add: the scalar 100000.0 does not fit float16; float32 would hold it"),
        (lambda t: t([1.0]) < 1e300, "lt: the scalar 1e+300 does not fit float32; float64 would hold it"),
        (lambda t: t([1], uint8).fill_(-1), "fill_: the scalar -1 does not fit uint8; int16 would hold it"),
        (lambda t: t([1], uint8).clamp(min=-1), "clamp_min: the scalar -1 does not fit uint8; int16 would hold it"),
        (lambda t: t([1, -1], uint8), "tensor: the scalar -1 does not fit uint8; int16 would hold it"),
        (
            lambda t: t([1], float16).where(t([False]), 70000),
            "where: the scalar 70000 does not fit float16; float32 would hold it",
        ),
        (
            lambda t: t([[0, 1], [300, 2**20]]).to(int8),
            "to: a value does not fit int8 at index [1, 0], for 300; int32 would hold it",
        ),
        (lambda t: t([-1], int8).byte(), "to: a value does not fit uint8 at index [0], for -1; int16 would hold it"),
        (lambda t: t([1.5, nan]).long(), f"to: a value does not fit int64 at index [1], for nan; {NO_INTEGER}"),
        (lambda t: t([-inf], float16).int(), f"to: a value does not fit int32 at index [0], for -inf; {NO_INTEGER}"),
        (
            lambda t: t([127.9, 128]).char(),
            "to: a value does not fit int8 at index [1], for 128.0; int16 would hold it",
        ),
        (
            lambda t: t([70000]).half(),
            "to: a value does not fit float16 at index [0], for 70000; float32 would hold it",
        ),
        (
            lambda t: t([inf, 1e39], float64).float(),
            "to: a value does not fit float32 at index [1], for 1e+39; float64 would hold it",
        ),
        (
            lambda t: t([0], int8).copy_(t([200])),
            "copy_: a value does not fit int8 at index [0], for 200; int16 would hold it",
        ),
        (
            lambda t: t([1], int8) + t(300),
            "add: a value does not fit int8 at index [0], for 1 and 300; int16 would hold it",
        ),
        (
            lambda t: t([1], int8).add_(t([300])),
            "add_: a value does not fit int8 at index [0], for 1 and 300; int16 would hold it",
        ),
        (
            lambda t: t([2**24, 2**24 + 1]) > 0.5,
            "gt: an integer changes when compared as float32 at index [1], for 16777217 and 0.5; float64 would hold it",
        ),
        (
            lambda t: t([1], float16) == 2049,
            "eq: an integer changes when compared as float16 at index [0], for 1.0 and 2049; float32 would hold it",
        ),
        (
            lambda t: t([MAX]) <= t([1], float64),
            f"le: an integer changes when compared as float64 at index [0], for {MAX} and 1.0; "
            "no floating dtype is sure to hold it, so compare in int64",
        ),
    ],
)
def test_conversion_message(t, program, message):
    assert message_of(lambda: program(t)) == message


@pytest.mark.parametrize(
    "program",
    [
        lambda t: assigned(t([0], uint8), 0, -1),
        lambda t: assigned(t([0], float16), 0, 1e9),
        lambda t: assigned(t([0], int8), slice(None), t([300])),
        lambda t: t([0], uint8).new_full((2,), -1),
        lambda t: t([0], uint8).masked_fill(t([True]), -1),
        lambda t: t([1e39], float32),
        lambda t: t(np.array([300]), int8),
        lambda t: t([300]).sum(dtype=int8),
        lambda t: t([100, 100], int8).cumsum_(0),
        lambda t: torch.sum(t([[100, 100]]), 1, out=t([0], int8)),
        lambda t: t([-100, 100], int8).diff(),
        lambda t: torch.add(MAX, 1),
    ],
)
def test_other_ways_to_a_loss(t, program):
    assert "would hold it" in message_of(lambda: program(t))


@pytest.mark.parametrize(
    "program",
    [
        lambda t: (t([MAX - 1, MIN]) + 1, t([MAX]) + t([MIN]), t([MIN]) - t([MIN]), t([-(2**62)]) * 2, -t([MAX])),
        lambda t: (t([MAX, MIN]) // t([MAX - 1, 1]), t([MAX, MIN]) % t([MAX - 1, -1]), t([MAX]).lcm(t([MAX]))),
        lambda t: (t([-2, -1, 2, 0]) ** t([63, MAX, -1, -1]), t([0]).lcm(t([0]))),
        lambda t: (t([MAX, 1, -1]).sum(), t([2**62] * 20 + [0]).prod(), t([127] * 9, int8).sum(), t([True]).cumsum(0)),
        lambda t: (t([0.9] * 999).sum(dtype=int8), t([[1, 2]]).sum(t(1)), t([100, 100], int8) @ t([100, -100], int8)),
        lambda t: (t([127], int8) << 7, t([1], uint8) & -2, ~t([1], uint8), t([1]) ^ (2**64 - 1), t([1], int8) >> 300),
        lambda t: (t([-0.9, 255.9]).byte(), t([-(2.0**63)]).long(), t([nan, inf, 0.1], float64).half()),
        lambda t: (t([300, 0]).bool(), t([nan]).logical_not(), t([MAX]).float(), t([MAX]) / 3, t([MAX]).isnan()),
        lambda t: (t([2**24, 2**40, MIN]) == 1.0, t([1.0]) < inf, t([1e-3], float16) * 1e5, t([3e38]) * 10),
        lambda t: (t([], int8) + 1, t([], int64).sum(), t([], int64).char()),
    ],
)
def test_no_false_alarm(t, program):
    wanted = repr(program(t))
    with torch.checked():
        assert repr(program(t)) == wanted


@pytest.mark.parametrize("dtype", ["uint8", "int32", "int64"])
@pytest.mark.parametrize("name", ["__add__", "__sub__", "__mul__"])
@given(data=st.data())
def test_overflow_is_found_exactly(name, dtype, data):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    a = data.draw(st.integers(low, high))
    # The other operand brings the result next to a limit.
    limit = data.draw(st.sampled_from([low, high]))
    b = {"__add__": limit - a, "__sub__": a - limit, "__mul__": limit // (a or 1)}[name] + data.draw(st.integers(-1, 1))
    b = min(max(b, low), high)
    x, y = (torch.tensor([value], dtype=getattr(torch, dtype)) for value in (a, b))
    true = getattr(a, name)(b)
    with torch.checked():
        if low <= true <= high:
            assert getattr(x, name)(y).item() == true
        else:
            with pytest.raises(CheckError):
                getattr(x, name)(y)


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record.path)
def test_no_op_raises_an_alarm_of_its_own(record):
    """Small values in wide dtypes lose nothing, whatever an op does inside."""
    for dtype in {"int64", "float32"} & set(record.dtypes):
        for sample in record.samples(Maker(dtype, record.path)):
            positional, keywords = built(sample, torch, DEVICES[-1])
            try:
                with torch.checked():
                    record.function(torch)(*positional, **keywords)
            except CheckError as error:
                pytest.fail(f"{error}: {sample}")
            except (RuntimeError, TypeError, ValueError, IndexError, OverflowError, AssertionError):
                continue


def test_errors_of_pytorch_stay_as_they_are(t):
    with torch.checked():
        with pytest.raises(RuntimeError, match=r"^ZeroDivisionError$"):
            t([1]) // 0
        with pytest.raises(RuntimeError, match="without overflow"):
            t([1], int8).clamp(max=300)


@pytest.mark.parametrize(
    "write", [lambda x: x.add_(1), lambda x: torch.mul(x, 2, out=x), lambda x: x.cumsum_(0), lambda x: x.copy_(x * 9.0)]
)
def test_nothing_is_written_before_the_error(t, write):
    x = t([1, 127], int8)
    with torch.checked(), pytest.raises(CheckError):
        write(x)
    assert (x.tolist(), x._version) == ([1, 127], 0)


@pytest.mark.parametrize(
    ("op", "accumulate"),
    [
        ("index_add", lambda x, index, values: x.index_add_(0, index, values)),
        ("scatter_add", lambda x, index, values: x.scatter_add_(0, index, values)),
        ("scatter", lambda x, index, values: x.scatter_(0, index, values, reduce="add")),
        ("scatter_reduce", lambda x, index, values: x.scatter_reduce_(0, index, values, "sum")),
        ("index_reduce", lambda x, index, values: x.index_reduce_(0, index, values, "prod")),
        ("index", lambda x, index, values: x.index_put_((index,), values, accumulate=True)),
        ("put", lambda x, index, values: x.put_(index, values, accumulate=True)),
    ],
)
def test_accumulation_through_an_index(t, op, accumulate):
    x, index = t([1, 1], int8), t([1, 1])
    with torch.checked():
        with pytest.raises(
            CheckError, match=rf"^{op}\w*: the result overflows int8 at index \[1\].*int16 would hold it"
        ):
            accumulate(x, index, t([100, 27], int8))
        assert x.tolist() == [1, 1]
        assert accumulate(x, index, t([126, -1], int8)).tolist() in ([1, 126], [1, -126])


def test_the_backward_pass_checks_casts_hooks_and_functions(t):
    class Counting(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 1)
        backward = staticmethod(lambda ctx, grad: grad * (t([127], int8) + 1))

    def hooked():
        y = x * 1
        y.register_hook(lambda grad: grad * (t([127], int8) * 2).half())
        y.backward()

    x = t([0.0], float16).requires_grad_()
    assert message_of(lambda: (x.float() * 1e5).backward()).startswith("to: a value does not fit float16")
    assert message_of(lambda: Counting.apply(x).backward()).startswith("add: the result overflows int8")
    assert message_of(hooked).startswith("mul: the result overflows int8")


def test_derivative_rules_raise_no_false_alarm(t):
    x = t([1.0]).requires_grad_()
    with torch.checked():
        x.maximum(t([2**24 + 1])).sum().backward()
    assert x.grad.tolist() == [0]


def test_the_mode_nests_decorates_and_ends(t):
    x = t([127], int8)
    assert issubclass(CheckError, ArithmeticError)
    with pytest.raises(CheckError):
        torch.checked()(torch.add)(x, 1)
    with torch.checked():
        with torch.checked():
            pass
        with torch.checked(False):
            assert (x + 1).item() == -128
        with pytest.raises(CheckError):
            x + 1
    assert (x + 1).item() == -128


def test_the_mode_belongs_to_one_thread(t):
    x, elsewhere = t([127], int8), []
    with torch.checked():
        thread = threading.Thread(target=lambda: elsewhere.append((x + 1).item()))
        thread.start()
        thread.join()
        with pytest.raises(CheckError):
            x + 1
    assert elsewhere == [-128]


def test_the_short_way_is_back_after_the_mode(t, monkeypatch):
    x = t([1])
    with torch.checked():
        x + 1
    x + 1
    monkeypatch.setattr("evenflow.engine.dispatch.pointwise.CHECKING", None)  # the long way would read it
    assert (x + 1).item() == 2
