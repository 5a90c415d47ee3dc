"""Each op is reached from dense inputs, and its answer is compared in dense parts. `test_sparse.py` has the rules."""

from harness import Record, args

SOME = ["int64", "float32"]
OPTIONS = {"no_second_derivative": "PyTorch does not record the gradients of sparse tensors"}
PLACES = [[2, 0, 2, 1], [1, 3, 1, 0]]


def library_of(tensor):
    return __import__(type(tensor).__module__.partition(".")[0])


def scattered(values):
    return library_of(values).sparse_coo_tensor(PLACES, values, (3, 4), check_invariants=True)


def record(path, call, **options):
    return Record(path, lambda make: [args(make(4))], SOME, strides=False, call=call, **OPTIONS | options)


RECORDS = [
    record("sparse_coo_tensor", lambda x: scattered(x).to_dense()),
    record("spmm", lambda x: library_of(x).spmm(scattered(x.detach()), x.outer(x))),
    record("Tensor.to_sparse", lambda x: x.relu().view(2, 2).to_sparse().to_dense()),
    record("Tensor.sparse_mask", lambda x: x.expand(3, 4).sparse_mask(scattered(x.detach()).coalesce()).to_dense()),
    record("Tensor.coalesce", lambda x: scattered(x).coalesce().values()),
    record("Tensor.values", lambda x: scattered(x).t().coalesce().values()),
    record("Tensor.indices", lambda x: scattered(x).coalesce().indices()),
    record("Tensor._values", lambda x: scattered(x)._values().clone(), no_gradient="it detaches"),
    *(
        record(f"Tensor.{name}", lambda x, name=name: getattr(scattered(x), name)())
        for name in ["_indices", "_nnz", "is_coalesced", "sparse_dim", "dense_dim"]
    ),
]
