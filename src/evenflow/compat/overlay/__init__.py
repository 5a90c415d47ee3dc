"""Names of PyTorch that other libraries need, and that are no part of evenflow's own interface.

This package is laid out as `torch` is. Under the redirect, a module or name that evenflow lacks is looked for at the
same place here, on first use. Each is a small real implementation, a hint to a compiler that evenflow has not, or a
placeholder that raises when it is used.
"""

from collections.abc import Callable as _Callable

import evenflow as _evenflow
from evenflow.compat.placeholders import add_placeholders as _add_placeholders

_add_placeholders(__name__, "PyTorchFileReader ScriptModule SymBool SymFloat SymInt")


torch = _evenflow
legacy_contiguous_format = _evenflow.contiguous_format
sym_float, sym_int, sym_max, sym_min = float, int, max, min  # sizes are never symbolic
_Message = _Callable[[], str] | None


def _check_with(error_type: type[Exception], cond: bool, message: _Message = None) -> None:
    if not isinstance(cond, bool):
        raise TypeError(f"_check: got {type(cond).__name__}; the condition must be a bool")
    if not cond:
        raise error_type(message() if message else "_check: the condition is false")


def _check(cond: bool, message: _Message = None) -> None:
    _check_with(RuntimeError, cond, message)


def _check_tensor_all_with(error_type: type[Exception], cond: _evenflow.Tensor, message: _Message = None) -> None:
    _check_with(error_type, bool(cond.all()), message)


def _check_tensor_all(cond: _evenflow.Tensor, message: _Message = None) -> None:
    _check_tensor_all_with(RuntimeError, cond, message)


def _assert_async(input: _evenflow.Tensor, assert_msg: str = "_assert_async: the tensor is zero") -> None:
    _check(input.is_meta or bool(input), lambda: assert_msg)


def _shape_as_tensor(input: _evenflow.Tensor) -> _evenflow.Tensor:
    return _evenflow.tensor(input.shape, dtype=_evenflow.int64, device="cpu")


def _softmax_backward_data(
    grad_output: _evenflow.Tensor, output: _evenflow.Tensor, dim: int, input_dtype: _evenflow.dtype
) -> _evenflow.Tensor:
    return (output * (grad_output - (grad_output * output).sum(dim, keepdim=True))).to(input_dtype)
