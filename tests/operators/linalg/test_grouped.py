import pytest

import evenflow
from evenflow.nn.functional import grouped_mm


def ends(*values):
    return evenflow.tensor(values, dtype=evenflow.int32)


@pytest.mark.parametrize("used", [0, 2])
def test_rows_past_the_last_group_are_zero(used):
    rows, weights = evenflow.ones(3, 2, requires_grad=True), evenflow.ones(2, 2, 1, requires_grad=True)
    result = grouped_mm(rows, weights, offs=ends(0, used))
    result.sum().backward()
    assert result.flatten().tolist() == [2] * used + [0] * (3 - used)
    assert rows.grad[:, 0].tolist() == [1] * used + [0] * (3 - used)
    assert weights.grad.flatten().tolist() == [0, 0, used, used]


def test_offsets_cannot_decrease():
    with pytest.raises(RuntimeError, match="decrease"):
        grouped_mm(evenflow.ones(3, 2), evenflow.ones(2, 2, 1), offs=ends(2, 1))
