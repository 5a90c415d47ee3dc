import weakref

import pytest

import evenflow as torch
from evenflow.engine import kernels
from evenflow.engine.tensor import restrided
from evenflow.formula.expr import Fault, guarded
from evenflow.fusion.replay import replayed

_difference = kernels.Map(lambda later, earlier, scale: (later - earlier) * scale)


def steps_of(line, scale):
    length, step = len(line) - 1, line.stride(0)
    return _difference(restrided(line, [length], [step], step), restrided(line, [length], [step]), scale)


def test_it_runs_at_most_twice_for_each_set_of_metas_and_settings(device):
    runs = []

    @replayed
    def second_steps(line, scale):
        runs.append(scale)
        first = steps_of(line, scale)
        return steps_of(first, 1), None, restrided(first, [2], [1], 1)

    squares = torch.arange(12, device=device) ** 2
    for start in (0, 7, 2, 5):
        second, nothing, middle = second_steps(squares[start : start + 5], 3)
        assert (second.tolist(), nothing, middle.tolist()) == ([6] * 3, None, [6 * start + 9, 6 * start + 15])
        assert (second.device, middle.storage_offset()) == (squares.device, 1)
    assert second_steps(squares[:5], 5)[0].tolist() == [10] * 3
    assert second_steps(squares[:10:2], 3)[0].tolist() == [24] * 3
    assert runs == [3, 3, 5, 3]


def test_arguments_that_were_one_tensor_may_later_be_two():
    subtract = replayed(lambda a, b: _difference(a, b, 1))
    x = torch.ones(2)
    assert subtract(x, x).tolist() == subtract(x, x).tolist() == [0, 0]
    assert subtract(x, torch.zeros(2)).tolist() == [1, 1]


def test_it_keeps_no_memory_alive():
    double, x = replayed(lambda a: _difference(a, 0, 2)), torch.ones(2)
    buffers = [weakref.ref(each._buffer) for each in (x, double(x), double(x))]
    del x
    assert [each() for each in buffers] == [None] * 3


def test_a_fault_is_handled_as_the_function_says():
    checked_copy = kernels.Map(lambda x: guarded(x, x < 0, Fault.NOT_FINITE))

    @replayed
    def copy_or_negate(x):
        try:
            return checked_copy(x)
        except FloatingPointError:
            return -x

    assert [copy_or_negate(torch.tensor([value])).item() for value in (-1, 2, -3, 4)] == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: x * x[0].item(), TypeError, "may not reach the elements"),
        (lambda x: kernels.copy(restrided(x, [3], [1])), RuntimeError, "out of bounds"),
    ],
)
def test_what_cannot_be_replayed_is_refused_when_it_is_traced(function, error, message):
    function, x = replayed(function), torch.ones(9)[:2]
    function(x)
    with pytest.raises(error, match=message):
        function(x)
