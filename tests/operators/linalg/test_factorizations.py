"""What the records leave out: large matrices, failures, values that are not finite, and other devices."""

import math
import pickle
import sys

import numpy as np
import pytest
import torch
from harness import REFUSALS, agree, both_refuse, built, noting, tensors_in
from records import RECORDS

import evenflow
from evenflow import linalg
from evenflow.engine.dispatch.registry import DECLARATIONS
from evenflow.operators import load_all

load_all()

ON_HOST = [
    record for record in RECORDS if ".factorizations." in DECLARATIONS[record.path].source.__globals__["__name__"]
]


def normal(library, *shape):
    return library.tensor(np.random.default_rng(shape).normal(size=shape))


def test_matrices_of_several_blocks():
    def program(library):
        A, B = normal(library, 2, 150, 150), normal(library, 2, 150, 3)
        triangles = A / 30 + library.eye(150)
        return [
            library.linalg.lu_factor(A[..., :97]),
            library.linalg.lu_factor(A[:, :97]),
            library.linalg.det(triangles),
            library.linalg.solve(A[0], B),
            library.linalg.solve_triangular(triangles, B, upper=True),
            library.linalg.solve_triangular(triangles[0], B, upper=False, unitriangular=True),
            library.matrix_exp(A[:, :9, :9] * library.tensor([1e-3, 5]).view(2, 1, 1)),
        ]

    agree(program)


def test_info_names_the_minor_that_fails():
    def program(library):
        root = normal(library, 4, 90, 90)
        A = root @ root.mT + library.eye(90)
        A[1, 0, 0], A[2, 70, 70], A[3, 33, 33] = 0, -1, math.nan
        L, info = library.linalg.cholesky_ex(A)
        return info, L[0], L[2, :70, :70]

    agree(program)


@pytest.mark.parametrize("name", ["inv", "cholesky"])
def test_an_error_names_the_matrix(name):
    batch = evenflow.tensor([[[1.0, 0], [0, 1]], [[1, 2], [2, 4]]])
    with pytest.raises(linalg.LinAlgError, match=r"matrix 1 of the batch .* 2 "):
        getattr(linalg, name)(batch)
    assert issubclass(linalg.LinAlgError, RuntimeError)


def test_a_bad_value_reaches_only_the_unknowns_that_depend_on_it():
    def program(library):
        A, B = normal(library, 5, 5).triu(), normal(library, 5, 2)
        A[4, 0], B[1, 0] = math.nan, math.nan
        singular = A.clone()
        singular[2, 2] = 0
        return [library.linalg.solve_triangular(each, B, upper=True).isfinite() for each in (A, singular)]

    agree(program)


@pytest.mark.parametrize("value", [math.nan, math.inf])
@pytest.mark.parametrize("record", ON_HOST, ids=lambda record: record.path)
def test_a_value_that_is_not_finite_spreads_or_is_refused(record, value):
    positional, keywords = built(record.samples_of("float64")[0], evenflow, "numpy")
    for each in positional:
        if isinstance(each, evenflow.Tensor) and each.is_floating_point():
            each.fill_(value)
    try:
        results = tensors_in(record.function(evenflow)(*positional, **keywords), evenflow)
    except RuntimeError as error:
        assert any(words in str(error) for words in ("finite", "positive-definite", "singular"))
    else:
        assert any(not each.isfinite().all() or not each.any() for each in results)


def test_an_infinity_spoils_only_its_own_matrix():
    A = evenflow.eye(3).repeat(2, 1, 1)
    A[0, 0, 0] = math.inf
    for values in (linalg.svdvals(A), linalg.eigvalsh(A), linalg.matrix_exp(A).log().diagonal(0, 1, 2)):
        np.testing.assert_allclose(values.tolist(), [[math.nan] * 3, [1] * 3], rtol=1e-6)


@pytest.mark.parametrize("record", ON_HOST, ids=lambda record: record.path)
def test_meta_gives_the_layout_of_the_cpu(record):
    sample = record.samples_of("float64")[0]
    with noting(sample):
        layouts = [
            [
                (each.shape, each.stride(), each.dtype)
                for each in tensors_in(record.run(sample, evenflow, device), evenflow)
            ]
            for device in ("meta", "numpy")
        ]
        assert layouts[0] == layouts[1]


@pytest.mark.parametrize("dtype", ["int64", "float16"])
@pytest.mark.parametrize("name", ["inv", "cholesky", "det", "eigh", "svd", "qr", "lu", "pinv"])
def test_only_lapacks_dtypes_are_taken(name, dtype):
    both_refuse(lambda library: getattr(library.linalg, name)(library.eye(2, dtype=getattr(library, dtype))))


@pytest.mark.parametrize(
    "call",
    [
        lambda library, A: library.linalg.qr(A, "r").R.sum().backward(),
        lambda library, A: library.linalg.qr(A, "complete").Q.sum().backward(),
        lambda library, A: library.linalg.eigh(A[:2] * (1 + 2j))[1].real.sum().backward(),
        lambda library, A: library.linalg.svd(A * (1 + 2j)).U.imag.sum().backward(),
        lambda library, A: library.geqrf(A).a.sum().backward(),
    ],
)
def test_gradients_that_do_not_exist_are_refused(call):
    both_refuse(lambda library: call(library, normal(library, 3, 2).requires_grad_()), REFUSALS)


def test_the_gradient_of_a_singular_determinant_is_the_cofactors():
    A = evenflow.tensor([[[1.0, 2], [2, 4]], [[1, 2], [3, 4]]], requires_grad=True)
    linalg.det(A).sum().backward()
    np.testing.assert_allclose(A.grad.tolist(), [[[4, -2], [-2, 1]], [[4, -3], [-2, 1]]], rtol=1e-6)


@pytest.mark.parametrize("pivots", [[1, 2, -3], [-1, 2, 3], [0, 2, 3], [-1, -1, -1]])
def test_pivots_that_would_lead_out_of_the_matrix_are_refused(pivots):
    with pytest.raises(RuntimeError, match="pivots"):
        linalg.ldl_solve(evenflow.eye(3), evenflow.tensor(pivots), evenflow.ones(3, 1))


def test_a_seed_gives_pytorchs_low_rank_factors():
    def program(library):
        library.manual_seed(0)
        A = normal(library, 12, 30)
        found = library.svd_lowrank(A, 3, 1), library.svd_lowrank(A.T, 2, M=A[0, :, None]), library.pca_lowrank(A, 2)
        return [U * S @ V.T for U, S, V in found]

    agree(program)


def test_lobpcg_finds_the_extreme_eigenvalues_of_a_batch():
    root = normal(evenflow, 2, 60, 60)
    A = root @ root.mT
    values, vectors = evenflow.lobpcg(A, k=3)
    np.testing.assert_allclose(values, linalg.eigvalsh(A).flip(-1)[:, :3], rtol=1e-10)
    np.testing.assert_allclose(A @ vectors, vectors * values.unsqueeze(-2), atol=1e-4)


def test_out_and_autocast():
    def program(library):
        A, out = normal(library, 3, 3).float(), (library.empty(0), library.empty(0))
        library.linalg.qr(A, out=out)
        with library.autocast("cpu"):
            return out, library.linalg.inv(A.bfloat16()), library.pinverse(A), library.linalg.matrix_power(A, -1)

    agree(program, slack=10, strides=False)


def test_results_are_pytorchs_named_tuples():
    for name in ("svd", "qr", "lu", "eigh", "slogdet", "inv_ex", "cholesky_ex", "lu_factor", "ldl_factor_ex"):
        ours = getattr(linalg, name)(evenflow.eye(2))
        assert type(pickle.loads(pickle.dumps(ours))) is getattr(evenflow.return_types, f"linalg_{name}")
        assert ours._fields == getattr(torch.return_types, f"linalg_{name}").__match_args__


def test_only_rare_ops_need_scipy(monkeypatch):
    for name in ("scipy", "scipy.linalg.lapack", "scipy.special"):
        monkeypatch.setitem(sys.modules, name, None)
    A = evenflow.eye(2) * 2
    assert linalg.lu_solve(*linalg.lu_factor(A), A).tolist() == [[1, 0], [0, 1]]
    for function in (linalg.ldl_factor, evenflow.special.bessel_j0):
        with pytest.raises(ImportError, match=r"evenflow\[scipy\]"):
            function(A)
