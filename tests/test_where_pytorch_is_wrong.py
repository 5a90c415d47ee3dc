"""The cases that docs/semantics.md lists under "Where PyTorch looks wrong".

Each returns the library's answer and the true one, which comes from simpler ops or from float64.
"""

import functools

import pytest
from harness import in_pytorch

import evenflow


def wave(torch, *shape):
    return (torch.arange(torch.Size(shape).numel()) * 1.7).sin().view(shape)


def gradient(torch, function, x):
    result = function(x := x.detach().requires_grad_())
    return torch.autograd.grad(result, x, wave(torch, *result.shape).to(result.dtype) + 1)[0]


def weight_changed_under_autocast(torch):
    weight, x = torch.ones(1, 1, requires_grad=True), torch.ones(1, 1)
    with torch.autocast("cpu"):
        torch.nn.functional.linear(x, weight)
        weight.detach().fill_(2)
        return torch.nn.functional.linear(x, weight), x * 2


def bags_scaled_by_frequency(torch):
    functional, indices = torch.nn.functional, torch.tensor([[2, 2, 2], [0, 1, 1]])
    return (
        gradient(
            torch,
            lambda w: functional.embedding_bag(indices, w, mode="sum", scale_grad_by_freq=True),
            wave(torch, 3, 2),
        ),
        gradient(torch, lambda w: functional.embedding(indices, w, scale_grad_by_freq=True).sum(1), wave(torch, 3, 2)),
    )


def mean_of_a_bag_before_unused_indices(torch):
    table, indices, offsets = wave(torch, 4, 2), torch.arange(4), torch.tensor([0, 2])
    bag = torch.nn.functional.embedding_bag(indices, table, offsets, mode="mean", include_last_offset=True)
    return bag, table[:2].mean(0, keepdim=True)


def attention_to_a_wholly_masked_row(torch):
    x, mask = wave(torch, 1, 1, 4, 2), torch.full((4, 4), -1e9)
    attend = torch.nn.functional.scaled_dot_product_attention
    return gradient(torch, lambda v: attend(x, x, v, mask), x), gradient(torch, lambda v: mask.softmax(-1) @ v, x)


def encoder_layer_with_a_float_mask(torch):
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(4, 2, 4, 0.0, batch_first=True)
    x, mask = wave(torch, 1, 3, 4), wave(torch, 3, 3) + 2
    trained = layer(x, mask)
    with torch.no_grad():
        return layer.eval()(x, mask), trained


def adam_in_float16(torch):
    weight = torch.ones(2, dtype=torch.float16, requires_grad=True)
    weight.grad = torch.tensor([0.0, 1.0], dtype=torch.float16)
    torch.optim.Adam([weight], 0.5).step()
    return weight, torch.tensor([1.0, 0.5])


def norm_of_huge_values(torch):
    x = torch.full((1, 32), 2.0**83)
    return torch.nn.functional.layer_norm(x, [32]), x * 0


def hook_on_a_view_that_is_then_written(torch):
    x = wave(torch, 2).requires_grad_()
    view = (x * 1)[:]
    view.register_hook(lambda grad: grad * 5)
    view.mul_(2).sum().backward()
    return x.grad, torch.full((2,), 10.0)


def median_over_an_expanded_dimension(torch):
    x = wave(torch, 4, 1).expand(4, 3)
    return x.median(1).values, x[:, 0]


def batch_norm_of_a_permuted_batch_of_one(torch):
    def normalise(x):
        return torch.nn.functional.batch_norm(x, None, None, training=True)

    x = wave(torch, 3, 4, 1, 2).permute(2, 3, 0, 1)
    return gradient(torch, normalise, x), gradient(torch, normalise, x.contiguous())


def gradient_of_as_strided_scatter(torch):
    x, values = wave(torch, 4), torch.ones(2)
    return (
        gradient(torch, lambda x: x.as_strided_scatter(values, (2,), (1,)), x),
        gradient(torch, lambda x: x.slice_scatter(values, end=2), x),
    )


def bfloat16_sum_through_an_index(torch):
    ones, place = torch.ones(1024, dtype=torch.bfloat16), torch.zeros(1024, dtype=torch.int64)
    return ones.new_zeros(1).index_put((place,), ones, accumulate=True), torch.tensor([1024.0])


def is_true(case, library):
    answer, truth = case(library)
    return library.allclose(answer.double(), truth.double(), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    "case",
    [
        weight_changed_under_autocast,
        bags_scaled_by_frequency,
        mean_of_a_bag_before_unused_indices,
        attention_to_a_wholly_masked_row,
        encoder_layer_with_a_float_mask,
        adam_in_float16,
        norm_of_huge_values,
        hook_on_a_view_that_is_then_written,
        median_over_an_expanded_dimension,
        batch_norm_of_a_permuted_batch_of_one,
        gradient_of_as_strided_scatter,
        bfloat16_sum_through_an_index,
    ],
)
def test_our_answer_is_the_true_one(case):
    assert is_true(case, evenflow)
    assert not in_pytorch(functools.partial(is_true, case)), "PyTorch is right too, so the manual should not list it"
