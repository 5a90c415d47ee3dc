"""Sparse tensors against PyTorch's."""

import copy
import io
import pickle
import tracemalloc

import pytest
import torch
from harness import agree, assert_same, both_refuse, gradients

import evenflow

pytestmark = pytest.mark.filterwarnings("ignore:Sparse invariant")

PLACES = [[2, 0, 2, 1, 0], [1, 3, 1, 0, 0]]


def operands(library, leaves=None):
    """`s` is uncoalesced, `c` is coalesced, `h` has a dense dimension, and `d` is a dense matrix of their shape."""
    device = "numpy" if library is evenflow else "cpu"
    v = library.tensor([1.0, -2, 3, 4, 0.5], device=device, requires_grad=leaves is not None)
    d = library.arange(12.0, device=device).view(3, 4).sin().requires_grad_(leaves is not None)
    if leaves is not None:
        leaves += [v, d]
    s = library.sparse_coo_tensor(PLACES, v, (3, 4))
    h = library.sparse_coo_tensor([[2, 0, 2]], d)
    return {"torch": library, "v": v, "d": d, "s": s, "c": s.coalesce(), "h": h}


def parts(answer):
    if not getattr(answer, "is_sparse", False):
        return answer
    return answer.to_dense(), answer.coalesce().indices(), answer.sparse_dim()


def split(text):
    return text.strip().replace("\n", "; ").split("; ")


DIFFERENTIABLE = """
s; c.values(); h; h.coalesce().values(); s.t(); s.transpose(1, 0); s.clone(); s.double(); -c; 2 * s; s / 4; c * c
torch.sparse.mm(s, d.T); torch.sparse.mm(c.t(), d); torch.sparse.mm(c, c.t()); torch.sparse.sum(c); c + c; d + c
torch.sparse.sum(c, 0); torch.sparse.sum(c, [-1]); torch.sparse.addmm(d[:, :3], c, d.T, beta=2, alpha=3)
d.relu().to_sparse(); d.to_sparse(1); c.detach() @ d.T; d.T @ c.detach()
"""
PLAIN = """
s.T; s.permute(1, 0); s - c; s * d; d - s; d.clone().add_(s, alpha=2); s.clone().mul_(3); s.clone().add_(c); s.abs()
s.pow(2); s.sum(); s.sum(1); torch.sparse.sum(h, 1); torch.sparse.sum(h, 0); torch.spmm(s, d.T); s @ d[0]; s.mv(d[0])
s.to(torch.int64) @ (d.T * 9).long(); torch.zeros_like(s); s.clone().zero_(); s.norm(); s.bool(); s.data; d.to(s)
s.size(), s.dim(), s.numel(), len(s), s.is_cuda, s.is_sparse, d.is_sparse, s.is_sparse_csr, str(s.layout), s._nnz()
repr(s); repr(h.double()); repr(torch.zeros_like(s)); f'{c.long()}'; repr(c.clone().requires_grad_())
torch.sparse_coo_tensor(size=(2, 3)); torch.sparse_coo_tensor([[0, 4]], [1, 2]); (d * 0).to_sparse() @ d.T
copy.deepcopy(s); pickle.loads(pickle.dumps(c)).values(); v[0].to_sparse(); torch.addmm(v[:3], s, d.T)
"""


@pytest.fixture
def on_numpy():
    """The device that compiles nothing, as the default, so that printing does not name it."""
    with evenflow.device("numpy"):
        yield


@pytest.mark.parametrize("expression", split(DIFFERENTIABLE))
def test_an_answer_and_its_gradients(expression):
    def program(library):
        answer = eval(expression, operands(library, leaves := []))
        return parts(answer), gradients(library, answer.to_dense(), leaves)

    agree(program, strides=False)


@pytest.mark.parametrize("expression", split(PLAIN))
def test_an_answer(expression, on_numpy):
    agree(lambda library: parts(eval(expression, {"copy": copy, "pickle": pickle} | operands(library))), strides=False)


def test_a_product_has_the_second_derivatives_of_a_dense_one():
    def second(prepare):
        named = operands(evenflow, leaves := [])
        product = (prepare(named["s"]) @ named["d"].T).square()
        return gradients(evenflow, gradients(evenflow, product, leaves, create_graph=True), leaves)

    evenflow.testing.assert_close(second(lambda s: s), second(lambda s: s.to_dense()))


def test_a_batch_of_dense_matrices():
    s, d = (operands(evenflow)[name] for name in "sd")
    batch = evenflow.stack([d.T, d.T * 2])
    assert (s @ batch).allclose(s.to_dense() @ batch)
    assert (batch @ s).allclose(batch @ s.to_dense())


@pytest.mark.parametrize(
    "mistake",
    split("""
s.indices(); s.values(); d.coalesce(); s @ d; s @ d.T.double(); s + s.t(); s + 1; s.exp(); s.view(-1); s.data_ptr()
torch.sparse_coo_tensor([[3]], [1.0], (3,), check_invariants=True); torch.sparse_coo_tensor([[0, 1]], [1.0])
torch.sparse_coo_tensor([[-1]], [1.0], (3,), check_invariants=True); torch.sparse_coo_tensor([[0]], [1.0], (3, 3))
torch.sparse_coo_tensor([[1, 0]], [1, 2], (3,), check_invariants=True, is_coalesced=True); torch.sparse.sum(s, 2)
"""),
)
def test_a_mistake_is_refused(mistake):
    both_refuse(lambda library: eval(mistake, operands(library)))


@pytest.mark.parametrize(("expression", "name"), [("s.cumsum(0)", "cumsum"), ("torch.cat([d, s])", "cat")])
def test_another_op_is_refused_by_name(expression, name):
    with pytest.raises(NotImplementedError, match=name):
        eval(expression, operands(evenflow))


def test_the_gradient_of_a_sparse_leaf():
    def program(library):
        s, d = (operands(library)[name] for name in "sd")
        library.sparse.mm(s.requires_grad_(), d.T).square().sum().backward()
        return parts(s.grad)

    agree(program, strides=False)


def test_a_product_needs_no_dense_copy_and_no_row_for_each_value():
    count = 20_000
    places = evenflow.arange(50 * count).view(2, -1) % count
    matrix, dense = evenflow.sparse_coo_tensor(places, evenflow.ones(25 * count)), evenflow.ones(count, 32)
    assert (matrix @ dense).unique().tolist() == [25]
    tracemalloc.start()
    matrix @ dense
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * dense.nbytes


@pytest.mark.parametrize(("writer", "reader"), [(evenflow, torch), (torch, evenflow), (evenflow, evenflow)])
def test_a_buffer_goes_through_a_checkpoint(writer, reader):
    def holder(library, scale):
        module = library.nn.Module()
        module.register_buffer("links", (operands(library)["c"] * scale).cpu())
        return module.double()

    writer.save(holder(writer, 2).state_dict(), file := io.BytesIO())
    module = holder(reader, 1)
    module.load_state_dict(reader.load(io.BytesIO(file.getvalue())))
    assert module.links.values().tolist() == [1, -4, 8, 8]


@pytest.mark.parametrize("optimizer", ["SparseAdam", "SGD", "Adagrad"])
@pytest.mark.parametrize("layer", ["Embedding", "EmbeddingBag"])
def test_an_embedding_trains_on_sparse_gradients(layer, optimizer, on_numpy):
    def program(library):
        library.manual_seed(0)
        table = getattr(library.nn, layer)(6, 3, padding_idx=1, sparse=True)
        stepper = getattr(library.optim, optimizer)(table.parameters(), lr=0.1)
        for batch in library.tensor([[[0, 2, 2], [1, 4, 0]], [[3, 2, 5], [5, 5, 1]]]):
            stepper.zero_grad()
            (table(batch).square().sum() + table(batch[:1]).sum()).backward()
            table(batch).sum().backward()
            stepper.step()
        return table.weight.detach(), parts(table.weight.grad)

    assert_same(program(evenflow), program(torch), strides=False)
