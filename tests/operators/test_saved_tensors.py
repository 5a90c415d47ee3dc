"""Where PyTorch lets a program write to an op's operand or result before the backward pass, so does evenflow."""

import itertools
from functools import partial

import pytest
from harness import DEVICES, agree, built, gradients, noting, pytorch_answers, tensors_in
from records import RECORDS

UNNOTICED = {"kron"}  # PyTorch misses a write to its operands, and computes the gradient from the new values


def gradients_after_write(record, sample, position, library):
    leaves = []
    positional, keywords = built(sample, library, DEVICES[-1], leaves)
    results = record.observe(record.function(library)(*positional, **keywords))
    floats = [each for each in tensors_in([positional, results], library) if each.is_floating_point()]
    floats[position].detach().mul_(1)
    return len(gradients(library, results, leaves))


@pytest.mark.parametrize(
    "record",
    [each for each in RECORDS if not (each.no_gradient or each.is_in_place() or each.path in UNNOTICED)],
    ids=lambda record: record.path,
)
def test_a_write_that_pytorch_allows_is_allowed(record):
    def is_plain(sample):
        given = [each for each in sample.args if hasattr(each, "layout")]
        return given and all(each.values.size > 1 and each.layout == "contiguous" for each in given)

    samples = filter(is_plain, record.samples_of("float32" if "float32" in record.dtypes else record.dtypes[-1]))
    for sample, position in itertools.product(itertools.islice(samples, 1), (0, 1, 2, -1)):
        if pytorch_answers(program := partial(gradients_after_write, record, sample, position)):
            with noting("a write to tensor", position, sample):
                agree(program)


@pytest.mark.parametrize(
    "call",
    [
        "F.mse_loss(x, y, weight=x.detach().clone())",
        "F.instance_norm(x.clone(), y.detach()[0, 0], y.detach()[0, 1], x[0, 0], use_input_stats=False)",
        "F.scaled_dot_product_attention(x, y, y.clone(), y.detach())",
        "F.cross_entropy(x, x.argmax(1), label_smoothing=0.1)",
    ],
)
def test_the_gradient_is_that_of_the_old_values(call):
    def program(library):
        x, y = ((library.arange(18.0) * step).sin().abs().view(2, 3, 3).requires_grad_() for step in (1, 2))
        result = eval(call, {"F": library.nn.functional, "x": x, "y": y})
        x.detach().zero_(), y.detach().zero_()
        return gradients(library, result, [x, y])

    agree(program, strides=False)
