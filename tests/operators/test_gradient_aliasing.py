"""The gradient that user code receives from each op shares memory, or is writable, just as PyTorch's."""

import functools

import pytest
from harness import REFUSALS, built, in_pytorch, noting, tensors_in
from operators.test_records import DIFFERENTIABLE, floating_dtype

import evenflow

# For some arguments PyTorch passes on a view, and these make a new tensor, which is always safe to write to.
MAY_SHARE_LESS = {"Tensor.cpu", "diag_embed", "diagflat", "index_put", "linalg.vander", "put", "tensordot", "tile"}
MAY_SHARE_LESS |= {"as_strided_scatter", "diagonal_scatter", "select_scatter", "slice_scatter"}
MAY_SHARE_LESS |= {"view_as_real", "view_as_real_copy"}


def sharing(record, sample, library):
    """A pair (input, what) for each kind of tensor whose memory that input's gradient shares."""
    leaves = []
    positional, keywords = built(sample, library, "numpy", leaves)
    outputs = tensors_in(record.observe(record.function(library)(*positional, **keywords)), library)
    outputs = [each for each in outputs if each.requires_grad]
    if not outputs or not all(each.numel() > 1 for each in leaves) or not all(each.numel() for each in outputs):
        return None
    seeds = [each.new_ones(each.shape) for each in outputs]
    grads = library.autograd.grad(outputs, leaves, seeds, allow_unused=True)
    found = set()
    for number, grad in enumerate(grads):
        if grad is None:
            continue
        if any(size > 1 and not step for size, step in zip(grad.shape, grad.stride(), strict=True)):
            found.add((number, "itself"))
        siblings = [each for other, each in enumerate(grads) if other != number and each is not None]
        for name, tensors in {"seed": seeds, "input": leaves, "output": outputs, "sibling": siblings}.items():
            if start(grad) in map(start, tensors):
                found.add((number, name))
    return found


def start(tensor):
    return tensor.untyped_storage().data_ptr()


@pytest.mark.filterwarnings("ignore:.* deprecated")
@pytest.mark.parametrize("record", DIFFERENTIABLE, ids=lambda record: record.path)
def test_gradients_alias_as_in_pytorch(record):
    for sample in record.samples_of(floating_dtype(record)):
        try:
            want = None if sample.error else in_pytorch(functools.partial(sharing, record, sample))
        except REFUSALS:  # test_records.py compares refusals
            continue
        if want is not None:
            with noting(sample):
                got = sharing(record, sample, evenflow)
                assert got <= want if record.path in MAY_SHARE_LESS else got == want
