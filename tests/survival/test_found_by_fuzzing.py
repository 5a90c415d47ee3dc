"""The kinds of fault that random programs have found, as plain tests."""

import functools
import itertools

import pytest
from harness import Maker, agree, agree_or_both_refuse, both_refuse, in_pytorch, noting, tensors_in
from records import RECORDS

import evenflow

# Their derivatives here need not read the result, so they allow more than PyTorch's do.
NEED_NO_RESULT = """ldexp prod polar rrelu_ special.i1 special.i1e nn.functional.scaled_dot_product_attention
    det linalg.det linalg.eigvalsh linalg.lstsq linalg.svdvals linalg.householder_product orgqr ormqr
    _grouped_mm nn.functional.grouped_mm Tensor.coalesce Tensor.values"""


@pytest.mark.parametrize(
    "record",
    [record for record in RECORDS if "float32" in record.dtypes and not record.no_gradient],
    ids=lambda record: record.path,
)
def test_a_result_may_be_overwritten_where_pytorch_allows_it(record):
    def verdict(sample, library):
        leaves = []
        results = tensors_in(record.run(sample, library, "numpy", leaves), library)
        if not (results and results[0].requires_grad and leaves):
            return "no gradient"
        total = (results[0].cfloat().real if results[0].is_complex() else results[0]).sum()
        gradients = functools.partial(library.autograd.grad, total, leaves, retain_graph=True, materialize_grads=True)
        try:
            before = gradients()
            results[0].detach().zero_()
            after = gradients()
        except RuntimeError:
            return "refused"
        if library is evenflow:
            evenflow.testing.assert_close(after, before, equal_nan=True)
        return "allowed"

    for sample in itertools.islice(record.answered_samples("float32"), 4):
        with noting(sample):
            if record.path in NEED_NO_RESULT.split():
                assert verdict(sample, evenflow) in ("allowed", in_pytorch(functools.partial(verdict, sample)))
            else:
                agree(functools.partial(verdict, sample))


def test_an_in_place_activation_may_follow_max_pooling():
    def program(torch):
        image = torch.arange(-8.0, 8).view(1, 1, 4, 4).requires_grad_()
        torch.nn.Sequential(torch.nn.MaxPool2d(2), torch.nn.ReLU(inplace=True))(image).sum().backward()
        return image.grad

    agree(program)


@pytest.mark.parametrize("part", [1, slice(1, 2), slice(None)])
@pytest.mark.parametrize("shape", [(6,), (6, 1), (3, 2)])
def test_assignment_broadcasts_a_part_of_its_own_target(shape, part):
    def program(torch):
        x = torch.arange(6).view(shape)
        x[...] = x[part]
        return x

    agree(program)


@pytest.mark.parametrize("shape", [(0,), (0, 3)])
def test_selecting_from_nothing(shape):
    both_refuse(lambda torch: torch.zeros(shape).index_select(0, torch.tensor([0])))


def test_an_expanded_tensor_may_be_copied_to_itself(device):
    def program(torch):
        x = Maker("float32")(3).build(torch, device if torch.__name__ == "evenflow" else "cpu").expand(2, 3)
        return x.copy_(x)

    agree(program)


def test_an_expanded_operand_that_is_converted_decides_the_layout():
    def program(torch):
        a, b = torch.ones(3, 3).expand(2, 3, 3), torch.ones(3, 2, 3, dtype=torch.float64).permute(1, 0, 2)
        return a + b, b + a, a > b, a + b.float(), a.long() / b.float(), torch.where(b > 0, a, b)

    agree(program)


def test_a_matmul_operand_may_be_overwritten_where_pytorch_has_copied_it():
    operands = [
        lambda x: x[0, 0],
        lambda x: x[0, 0, 0],
        lambda x: x[0],
        lambda x: x[:1],
        lambda x: x[:, :1],
        lambda x: x,
        lambda x: x.mT,
        lambda x: x.transpose(0, 1),
        lambda x: x[0, 0].expand(2, 2, 2),
        lambda x: x[0].expand(2, 2, 2, 2),
        lambda x: x[:, :, :1].expand(2, 2, 2, 2),
    ]

    def program(written, other, order, torch):
        base, weight = (
            torch.arange(16.0, device="numpy" if torch.__name__ == "evenflow" else "cpu").view(2, 2, 2, 2)
            for _ in range(2)
        )
        weight = other(weight).requires_grad_()
        total = torch.matmul(*(written(base), weight)[::order]).sum()
        base.zero_()
        return torch.autograd.grad(total, weight)

    answered = 0
    for (i, written), (j, other), order in itertools.product(enumerate(operands), enumerate(operands), (1, -1)):
        with noting(i, j, order):
            answered += agree_or_both_refuse(functools.partial(program, written, other, order), strides=False)
    assert answered > 50


@pytest.mark.filterwarnings("ignore:masked_fill_")
def test_a_masked_write_to_an_expanded_tensor():
    def program(torch):
        base, mask = torch.zeros(3), torch.tensor([[True, False, False], [False, False, True]])
        base.expand(2, 3)[mask] = 2
        return base, torch.zeros(2, 1).expand(2, 3).masked_fill_(mask[0], 1)

    agree(program)
