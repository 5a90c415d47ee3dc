"""Products at the edges of the kernels' tiles. Small whole numbers make every answer exact."""

import numpy as np
import pytest
from harness import Maker, agree, gradients

import evenflow
from evenflow.operators.linalg.matmul import product

SIZES = [
    (5, 255, 15),
    (7, 257, 17),
    (47, 16, 49),
    (48, 256, 48),
    (97, 513, 257),
    (259, 3, 530),
    (70, 1100, 196),
    (33, 21, 3),
    (401, 1100, 301),
    (1, 300, 97),
    (97, 300, 1),
]
LAYOUTS = {
    "contiguous": lambda x: x,
    "transposed": lambda x: x.mT.contiguous().mT,
    "sliced": lambda x: x.repeat(2, 3)[: x.shape[0], 1::3],
    "expanded": lambda x: x[:1].expand(x.shape),
}


def whole_numbers(library, device, dtype, *shape):
    values = np.random.default_rng(shape).integers(-4, 5, shape)
    return Maker(dtype).of(values).build(library, device if library is evenflow else "cpu")


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_edge_sizes(device, dtype, layout):
    def program(library):
        results = []
        for rows, depth, columns in SIZES:
            a, b = (whole_numbers(library, device, dtype, *shape) for shape in [(rows, depth), (depth, columns)])
            results += [LAYOUTS[layout](a) @ b, a @ LAYOUTS[layout](b)]
        return results

    agree(program, slack=0)


@pytest.mark.parametrize(
    "shapes", [[(3, 1, 49, 70), (4, 70, 33)], [(5, 49, 70), (70, 33)], [(49, 70), (5, 70, 33)], [(3, 0, 7), (7, 4)]]
)
def test_large_batches_and_their_gradients(device, shapes):
    def program(library):
        a, b = (whole_numbers(library, device, "float64", *shape).requires_grad_() for shape in shapes)
        return a @ b, gradients(library, a @ b, [a, b])

    agree(program, strides=False)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [("ia,jb->ij", [(3, 4), (5, 2)]), ("ik,kj->ij", [(3, 1), (4, 5)]), ("ik,kj->ji", [(3, 0), (1, 5)])],
)
def test_product_sums_labels_that_one_operand_lacks(device, equation, shapes):
    left, right, out = equation.replace("->", ",").split(",")

    def program(library):
        a, b = (whole_numbers(library, device, "float64", *shape).requires_grad_() for shape in shapes)
        result = library.einsum(equation, a, b)
        if library is evenflow:
            result = product(a, left, b, right, tuple(result.shape), out)
        return result, gradients(library, result, [a, b])

    agree(program, strides=False)


def test_a_weights_gradient_lies_as_the_weight_does(device):
    x = evenflow.ones(2, 3, 4, device=device)
    for weight in (evenflow.ones(5, 4, device=device), evenflow.ones(4, 5, device=device).t()):
        (grad,) = evenflow.autograd.grad(evenflow.nn.functional.linear(x, weight.requires_grad_()).sum(), [weight])
        assert (grad.stride(), grad.tolist()) == (weight.stride(), [[6] * 4] * 5)
