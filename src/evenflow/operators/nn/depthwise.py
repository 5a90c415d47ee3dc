"""Hands a depthwise convolution, or one of its gradients, to the backend's tuned kernel."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Literal

from evenflow.core.meta import Meta
from evenflow.engine.dispatch import plans
from evenflow.engine.kernels import device_of
from evenflow.engine.tensor import Tensor
from evenflow.operators.nn.sliding_windows import Slides
from evenflow.runtime import backend_of
from evenflow.runtime.interface import Access, Depthwise, Launch, Slide

Computed = Literal["output", "image", "weight"]

_PLANS: dict[Hashable, list[Launch]] = plans.new_cache()
_ONE_ROW = Slide(taps=1, stride=1, dilation=1, before=0, positions=1)


def fill(computes: Computed, slides: Slides, image: Tensor, weight: Tensor, output: Tensor, *bias: Tensor) -> bool:
    """Compute one of the three tensors from the others, and say whether the backend had a kernel for that."""
    metas = [each._meta for each in (image, weight, output, *bias)]
    if (launches := _PLANS.get(key := (computes, slides, *metas))) is None:
        launches = plans.remember(_PLANS, key, _plan(computes, slides, *metas))
    for launch in launches:
        launch(image, weight, output, *bias)
    return bool(launches)


def _plan(computes: Computed, slides: Slides, image: Meta, weight: Meta, output: Meta, *bias: Meta) -> list[Launch]:
    metas = (image, weight, output, *bias)
    if len(slides) > 2 or not (image.numel and output.numel) or any(meta.dtype is not image.dtype for meta in metas):
        return []

    def as_image(entries: tuple[int, ...], row: int) -> tuple[int, ...]:
        """The sizes or strides of a sequence, with an entry for its one row."""
        return entries if len(slides) == 2 else (*entries[:2], row, entries[2])

    channel, _, *taps = as_image(weight.strides, 0)
    backend = backend_of(device_of("convolution", metas))
    launch = backend.depthwise(
        Depthwise(
            computes,
            as_image(image.shape, 1),
            (_ONE_ROW, *slides)[-2:],
            Access(image.dtype, as_image(image.strides, image.shape[-1])),
            Access(image.dtype, (channel, *taps)),
            Access(image.dtype, as_image(output.strides, output.shape[-1])),
            Access(image.dtype, bias[0].strides) if bias else None,
        )
    )
    return [backend.expecting(launch, metas)] if launch else []
