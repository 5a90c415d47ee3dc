"""The meta device: each op gives the dtype, shape and strides that it gives elsewhere, or says that it needs data."""

import copy
import pickle

import pytest
import torch
from harness import agree, noting, tensors_in
from records import RECORDS

import evenflow

# The first four refuse with errors of their own, and the shape of the last one's residuals depends on a rank.
LEFT_OUT = {"Tensor.numpy", "Tensor.__array__", "Tensor.__dlpack__", "Tensor.__format__", "linalg.lstsq"}


def layouts(result, library, with_strides):
    def steps(tensor):
        return [step for size, step in zip(tensor.shape, tensor.stride(), strict=True) if size > 1 and tensor.numel()]

    return [(str(x.dtype), tuple(x.shape), with_strides and steps(x)) for x in tensors_in(result, library)]


@pytest.mark.filterwarnings("ignore")
def test_each_op_gives_its_layout_or_needs_elements():
    refused, answered = set(), set()
    for record in (each for each in RECORDS if each.path not in LEFT_OUT):
        for sample in record.answered_samples("float32" if "float32" in record.dtypes else record.dtypes[-1]):
            with noting(record.path, sample):
                try:
                    got = record.observe(record.run(sample, evenflow, "meta"))
                except NotImplementedError as error:
                    assert "meta tensor" in str(error)
                    refused.add(record.path)
                    continue
                want = record.observe(record.run(sample, torch, "cpu"))
                assert layouts(got, evenflow, record.strides) == layouts(want, torch, record.strides)
                answered.add(record.path)
    assert {"nonzero", "unique", "masked_select", "equal", "Tensor.item", "Tensor.tolist", "Tensor.cpu"} <= refused
    assert len(refused) < len(answered) / 8


def test_a_model_is_built_without_memory_or_random_numbers():
    def program(library):
        library.manual_seed(0)
        with library.device("meta"):
            model = library.nn.Sequential(library.nn.Embedding(10**6, 10**6), library.nn.Linear(10**6, 3))
            library.nn.init.trunc_normal_(model[0].weight)
            library.nn.init.orthogonal_(model[1].weight)
            library.nn.functional.dropout(model(library.randperm(2))).sum().backward()
            legacy = library.Tensor([1.0]), library.LongTensor([2])
        return legacy, repr(model[1].bias), repr(model[0].weight.grad), library.rand(2)

    agree(program)


def test_a_model_gets_its_weights_later():
    def program(library):
        assigned, emptied = (library.nn.Linear(2, 1, device="meta") for _ in range(2))
        state = {"weight": library.ones(1, 2), "bias": library.ones(1)}
        assigned.load_state_dict(state, assign=True)
        emptied.to_empty(device="cpu").load_state_dict(state)
        return assigned(library.ones(2)), emptied(library.ones(2)), emptied.to("meta").weight.is_meta

    agree(program)


def test_copies_and_text():
    def program(library):
        x = library.ones(2, 3).t().to("meta")
        made = [copy.deepcopy(x), pickle.loads(pickle.dumps(x)), x.long(), x[:0], x.clone().copy_(library.ones(2))]
        return [(repr(each), each.stride()) for each in made], f"{x.sum()}", x.data_ptr(), x.untyped_storage().nbytes()

    agree(program)


@pytest.mark.parametrize(
    "read",
    [
        lambda x: x.sum().item(),
        lambda x: x.numpy(),
        lambda x: x[:0].cpu(),
        lambda x: x[x > 0],
        lambda x: x.new_ones(2, device="cpu").copy_(x),
        lambda x: x.new_ones(2, device="cpu") + x,
    ],
)
def test_elements_cannot_be_read(read):
    with pytest.raises((RuntimeError, TypeError)) as theirs:
        read(torch.empty(2, device="meta"))
    with pytest.raises(theirs.type, match="meta"):
        read(evenflow.empty(2, device="meta"))
