import pytest

import evenflow as torch
from evenflow.engine.dispatch import plans
from evenflow.formula.program import Program
from evenflow.nn import functional as F


def test_a_full_cache_evicts_only_its_oldest_plans(monkeypatch):
    monkeypatch.setattr(plans, "_LIMIT", 8)
    cache = {}
    for key in range(9):
        plans.remember(cache, key, key)
    assert list(cache) == [2, 3, 4, 5, 6, 7, 8]


@pytest.mark.parametrize("first", [40, 75])
def test_a_new_size_traces_no_formula(monkeypatch, first):
    weight, index = torch.ones(64, 64), torch.tensor([1, 0])

    def step(length):
        x = torch.ones(2, 3, length, 64)
        keys = torch.cat([x, x[:, :, :1]], 2)
        y = F.layer_norm(F.linear(F.scaled_dot_product_attention(x, keys, keys), weight) + x, [64])
        return y.softmax(-1).sum(-1)[index].half()

    step(first)
    traced, original = [], Program.__init__
    monkeypatch.setattr(Program, "__init__", lambda *arguments: traced.append(arguments) or original(*arguments))
    assert step(first + 1).tolist() == [[[1] * (first + 1)] * 3] * 2
    assert traced == []
