import numpy as np
import pytest
from harness import agree, gradients

import evenflow
from evenflow.operators.nn import attention


def projections(torch, device, length=150):
    """Query, key and value as a transformer makes them: strided views of one tensor."""
    values = np.random.default_rng(0).standard_normal((2, length, 3, 2, 8), np.float32)
    packed = torch.tensor(values, device=device if torch is evenflow else "cpu", requires_grad=True)
    return packed, packed.permute(2, 0, 3, 1, 4).unbind(0)


@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize("kept_scores", [0, attention._KEPT_SCORES])
def test_blocks_give_the_whole_answer(device, monkeypatch, is_causal, kept_scores):
    monkeypatch.setattr(attention, "_BLOCK_SCORES", 1)
    monkeypatch.setattr(attention, "_KEPT_SCORES", kept_scores)

    def program(torch):
        packed, inputs = projections(torch, device)
        mask = torch.arange(150 * 150, device=packed.device).view(150, 150) % 7 > 0
        result = torch.nn.functional.scaled_dot_product_attention(*inputs, mask, is_causal=is_causal)
        return result, gradients(torch, result, [packed])[0].contiguous()

    agree(program, slack=4)


def test_one_tensor_in_all_roles_has_a_second_derivative(device):
    values = np.random.default_rng(0).standard_normal((1, 2, 3, 2))
    x = evenflow.tensor(values, device=device, requires_grad=True)
    attend = evenflow.nn.functional.scaled_dot_product_attention
    assert evenflow.autograd.gradgradcheck(lambda x: attend(x, x * 2, x, is_causal=True), x)


def test_dropout_scales_the_weights_that_it_keeps():
    evenflow.manual_seed(0)
    zeros = evenflow.zeros(64, 1)
    weights = evenflow.nn.functional.scaled_dot_product_attention(zeros, zeros, evenflow.eye(64), dropout_p=0.5)
    assert set(weights.flatten().tolist()) == {0, 2 / 64}
