"""One process holds evenflow, PyTorch, Numba and SciPy. Numba shares our LLVM, and each has a thread pool."""

import os

import pytest
from processes import output_of

LIBRARIES = ["evenflow", "torch", "numba", "scipy.linalg"]

PROGRAM = """
import importlib, sys
import numpy as np

def tensor_library(library, dtype):
    library.set_num_threads(2)
    x = library.tensor(matrix, dtype=getattr(library, dtype))
    return (x @ x).sum().item()

def with_numba(numba, dtype):
    @numba.njit(parallel=True)
    def total(x):
        result = 0.0
        for k in numba.prange(len(x)):
            for i in range(len(x)):
                for j in range(len(x)):
                    result += x[i, k] * x[k, j]
        return result
    return total(matrix.astype(dtype))

def with_scipy(linalg, dtype):
    x = matrix.astype(dtype)
    return linalg.get_blas_funcs("gemm", [x])(1, x, x).sum()

matrix = np.arange(200 * 200).reshape(200, 200) % 3 - 0.5
ways = {"evenflow": tensor_library, "torch": tensor_library, "numba": with_numba, "scipy.linalg": with_scipy}
# Each computes before the next is imported, and compiles again when all are there.
for dtype in ("float32", "float64"):
    for name in sys.argv[1:]:
        print(abs(ways[name](importlib.import_module(name), dtype) / (matrix @ matrix).sum() - 1) < 1e-5)
"""


@pytest.mark.parametrize("order", [LIBRARIES, LIBRARIES[::-1]], ids=["evenflow first", "evenflow last"])
def test_each_library_computes(order, tmp_path):
    cold = os.environ | {"EVENFLOW_CACHE_DIR": str(tmp_path)}
    assert output_of("-c", PROGRAM, *order, env=cold).split() == ["True"] * 8
