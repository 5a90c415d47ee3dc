"""Views between a complex tensor and the real numbers that it is made of."""

from __future__ import annotations

from evenflow.core.dtypes import COMPLEX, float16, float32, float64
from evenflow.core.meta import meta_of, meta_of_parts
from evenflow.core.strides import MemoryFormat
from evenflow.engine.autograd.derivatives import viewing
from evenflow.engine.dispatch.registry import FUNCTION, METHOD, PROPERTY, SETTERS, op, publish
from evenflow.engine.tensor import Tensor, view_of


def _paired(grad: Tensor) -> Tensor:
    # The copy has the strides and the even offset that a complex view needs.
    return _view_as_complex(grad.clone(memory_format=MemoryFormat.contiguous_format))


@viewing(_paired)
def _view_as_real(input: Tensor) -> Tensor:
    return view_of(input, meta_of_parts(input._meta), 2 * input._offset)


@viewing(lambda grad: _view_as_real(grad))
def _view_as_complex(input: Tensor) -> Tensor:
    meta = input._meta
    halved = tuple(step // 2 for step in meta.strides[:-1])
    return view_of(input, meta_of(meta.dtype.to_complex(), meta.shape[:-1], halved, meta.device), input._offset // 2)


@op(FUNCTION, accepts=COMPLEX, refusal=RuntimeError)
def view_as_real(input: Tensor) -> Tensor:
    """A real view with a new last dimension, which holds the real and the imaginary part."""
    return _view_as_real(input)


@op(FUNCTION, accepts=(float16, float32, float64), refusal=RuntimeError)
def view_as_complex(input: Tensor) -> Tensor:
    """A complex view of a tensor whose last dimension holds the real and the imaginary part."""
    shape, steps = input._meta.shape, input._meta.strides
    others = [step for size, step in zip(shape[:-1], steps, strict=False) if size != 1]
    if shape[-1:] != (2,) or steps[-1] != 1 or any(each % 2 for each in (*others, input._offset)):
        raise RuntimeError(
            f"view_as_complex: got shape {list(shape)} with strides {list(steps)} at offset {input._offset}; "
            "the last dimension must have size 2 and stride 1, and the other strides and the offset must be even"
        )
    return _view_as_complex(input)


# Autograd uses these to rebuild the history of such a view after a write.
publish(METHOD, "_view_as_real", view_as_real)
publish(METHOD, "_view_as_complex", view_as_complex)


SETTERS["real"] = lambda tensor, value: tensor.real.copy_(value)
SETTERS["imag"] = lambda tensor, value: tensor.imag.copy_(value)


@op(FUNCTION | PROPERTY)
def real(input: Tensor) -> Tensor:
    """A view of the real parts. For a real tensor, it is the tensor itself."""
    return _view_as_real(input).select(-1, 0) if input._meta.dtype.is_complex else input


@op(FUNCTION | PROPERTY, accepts=COMPLEX, refusal=RuntimeError)
def imag(input: Tensor) -> Tensor:
    """A view of the imaginary parts."""
    return _view_as_real(input).select(-1, 1)
