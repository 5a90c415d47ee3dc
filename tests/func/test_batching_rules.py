"""Each op under `vmap` gives what a loop over the samples gives, with the same gradients."""

import itertools

import pytest
from harness import Maker, built, gradients, noting, tensors_in
from records import RECORDS
from records.sparse import construction as sparse_records

import evenflow
from evenflow.core.pytree import tree_flatten, tree_unflatten
from evenflow.engine.dispatch.registry import DECLARATIONS
from evenflow.func import _vmap, vmap
from evenflow.operators import load_all

load_all()

# These draw random numbers, leave their result uninitialised, or ask about or change the memory behind a tensor.
LEFT_OUT = (
    "operators.random",
    "dropout",
    "in_place_views",
    "interop",
    "pickling",
    "storage",
    "shared_memory",
    "striding",
)
LEFT_OUT += ("empty", "gumbel", "rrelu", "legacy_types", "lowrank", "lobpcg")
# These update running statistics, or change a tensor's shape in place. Sparse tensors have no batches either.
REFUSING = """nn.functional.batch_norm nn.functional.instance_norm
    Tensor.squeeze_ Tensor.swapaxes_ Tensor.t_ Tensor.transpose_ Tensor.unsqueeze_"""
COMMON = """add mul where sum mean softmax matmul einsum cat stack gather transpose permute reshape flatten split max
    movedim flip Tensor.expand Tensor.view Tensor.T Tensor.mT nn.functional.gelu nn.functional.linear layer_norm conv2d
    max_pool2d nn.functional.cross_entropy nn.functional.scaled_dot_product_attention nn.functional.normalize"""


def is_batchable(record):
    declaration = DECLARATIONS.get(record.path)
    return declaration and not any(part in f"{declaration.source.__module__} {record.path}" for part in LEFT_OUT)


def compare_with_loop(record, sample, batched):
    """Returns whether the op answered. `batched` picks which of its tensors differ between the samples."""

    def prepared():
        variables = []
        leaves, structure = tree_flatten(built(sample, evenflow, "numpy", variables))
        positions = [n for n, leaf in enumerate(leaves) if isinstance(leaf, evenflow.Tensor)][batched]

        def function(*chosen):
            replaced = dict(zip(positions, (each.clone() for each in chosen), strict=True))
            args, kwargs = tree_unflatten([replaced.get(n, leaf) for n, leaf in enumerate(leaves)], structure)
            return tensors_in(record.observe(record.function(evenflow)(*args, **kwargs)), evenflow)

        batches = [evenflow.stack([leaves[n], leaves[n].flip([-1] if leaves[n].ndim else [])]) for n in positions]
        return function, batches, variables

    function, batches, variables = prepared()
    try:
        before = [each._version for each in variables]
        want = [
            evenflow.stack(each) for each in zip(*itertools.starmap(function, zip(*batches, strict=True)), strict=True)
        ]
        want_gradients = gradients(evenflow, want, variables)
    except (RuntimeError, ValueError, IndexError, TypeError, AssertionError):
        return False
    if not want or before != [each._version for each in variables]:
        return False
    function, batches, variables = prepared()
    got = vmap(function, randomness="same")(*batches)  # attention has a sample that drops every weight
    evenflow.testing.assert_close([got, gradients(evenflow, got, variables)], [want, want_gradients], equal_nan=True)
    return True


def samples_of(record):
    dtype = "float64" if "float64" in record.dtypes else record.dtypes[-1]
    samples = list(record.samples(Maker(dtype, record.path)))
    return samples[:: 1 + len(samples) // 5]


@pytest.mark.parametrize("record", list(filter(is_batchable, RECORDS)), ids=lambda record: record.path)
def test_an_op_agrees_with_a_loop(record):
    for sample, batched in zip(samples_of(record), itertools.cycle([slice(None), slice(1), slice(1, None)])):
        with noting(sample, batched):
            try:
                compare_with_loop(record, sample, batched)
            except RuntimeError as error:
                writes_to_shared = batched.start and "not batched" in str(error)
                may_refuse = record.path in REFUSING.split() or record in sparse_records.RECORDS
                if not (writes_to_shared or (may_refuse and str(error).startswith("vmap: "))):
                    raise


@pytest.mark.parametrize(
    "record", [each for each in RECORDS if each.path in COMMON.split()], ids=lambda record: record.path
)
def test_a_common_op_needs_no_loop(record, monkeypatch):
    loops, loop = [], _vmap.Batching._loop
    monkeypatch.setattr(_vmap.Batching, "_loop", lambda *args: loops.append(args) or loop(*args))

    def is_batched(sample):
        loops.clear()
        return compare_with_loop(record, sample, slice(1)) and not loops

    assert any(map(is_batched, samples_of(record)))
