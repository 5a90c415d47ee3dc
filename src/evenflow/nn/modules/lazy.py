"""Layers that learn the size of their input from the first call, and then become the ordinary layer."""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING, Any

from evenflow.core.devices import DeviceLike
from evenflow.core.dtypes import DType
from evenflow.engine.autograd.grad_mode import no_grad
from evenflow.engine.tensor import Tensor
from evenflow.nn.modules import batchnorm, conv, instancenorm
from evenflow.nn.modules.linear import Linear
from evenflow.nn.modules.module import Module
from evenflow.nn.parameter import UninitializedBuffer, UninitializedParameter, is_lazy

_Base = Module if TYPE_CHECKING else object


def _tensors(module: Module) -> dict[str, Any]:
    return {name: each for name, each in (module._parameters | module._buffers).items() if each is not None}


class LazyModuleMixin(_Base):  # type: ignore[misc, valid-type]
    """Put this before a `Module` base, and define `initialize_parameters`, which materializes the lazy tensors."""

    cls_to_become: type[Any] | None = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._load_hook = self._register_load_state_dict_pre_hook(self._lazy_load_hook)
        self._initialize_hook = self.register_forward_pre_hook(self._infer_parameters, with_kwargs=True)

    def initialize_parameters(self, *args: Any, **kwargs: Any) -> None:
        """Give the lazy tensors their shapes and values, from the arguments of the first call."""
        raise NotImplementedError(f"{type(self).__name__} defines no initialize_parameters method")

    def has_uninitialized_params(self) -> bool:
        """Whether any parameter or buffer of this module itself has no shape yet."""
        return any(map(is_lazy, _tensors(self).values()))

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        for name, tensor in _tensors(self).items():
            if name not in self._non_persistent_buffers_set:
                destination[prefix + name] = tensor if keep_vars or is_lazy(tensor) else tensor.detach()

    def _lazy_load_hook(self, state_dict: dict[str, Any], prefix: str, *_: object) -> None:
        for name, tensor in _tensors(self).items():
            stored = state_dict.get(prefix + name)
            if is_lazy(tensor) and stored is not None and not is_lazy(stored):
                tensor.materialize(stored.shape)

    def _infer_parameters(self, module: Any, args: Any, kwargs: dict[str, Any] | None = None) -> None:
        module.initialize_parameters(*args, **kwargs or {})
        if module.has_uninitialized_params():
            raise RuntimeError(f"{type(module).__name__}: initialize_parameters left a tensor without a shape")
        for name in ("_initialize_hook", "_load_hook"):
            vars(module).pop(name).remove()
        if module.cls_to_become is not None:
            module.__class__ = module.cls_to_become


class _LazyLayer(LazyModuleMixin):
    """A built-in layer that is first made with an input size of 0, which draws no random numbers."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(0, *args, **kwargs)
        for name, tensor in _tensors(self).items():
            if tensor.ndim:
                kind = UninitializedParameter if name in self._parameters else UninitializedBuffer
                setattr(self, name, kind(device=tensor.device, dtype=tensor.dtype))

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if cls.__module__ == __name__ and "cls_to_become" in vars(cls) and cls.__init__ is _LazyLayer.__init__:
            cls.__init__ = _without_input_size(cls.cls_to_become)  # type: ignore[method-assign]

    def reset_parameters(self) -> None:
        """Initialise the parameters again, if they have their shapes."""
        if "_initialize_hook" in vars(self) and not self.has_uninitialized_params():
            super().reset_parameters()


def _without_input_size(layer: Any) -> Any:
    """`_LazyLayer.__init__`, with the signature of `layer` less its first parameter."""

    def __init__(self: _LazyLayer, *args: Any, **kwargs: Any) -> None:
        _LazyLayer.__init__(self, *args, **kwargs)

    instance, _, *rest = inspect.signature(layer.__init__).parameters.values()
    vars(__init__)["__signature__"] = inspect.Signature([instance, *rest])
    return __init__


@no_grad()
def _materialize(layer: Module, others: int, **shapes: tuple[int, ...]) -> None:
    """Give the lazy tensors these shapes, or else one dimension of size `others`, and initialise them."""
    if layer.has_uninitialized_params():
        for name, tensor in _tensors(layer).items():
            if is_lazy(tensor):
                tensor.materialize(shapes.get(name, others))
        layer.reset_parameters()


class LazyLinear(_LazyLayer, Linear):
    """A `Linear` that takes `in_features` from its first input."""

    cls_to_become = Linear

    def initialize_parameters(self, input: Tensor) -> None:
        _materialize(self, self.out_features, weight=(self.out_features, input.shape[-1]))
        self.in_features = self.weight.shape[1]


class _LazyConvXdMixin(_LazyLayer):
    def initialize_parameters(self, input: Tensor, *args: Any, **kwargs: Any) -> None:
        name, rank = type(self).__name__, len(self.kernel_size)
        if input.ndim - rank not in (1, 2):
            raise RuntimeError(f"{name}: got shape {list(input.shape)}; it takes {rank + 1} or {rank + 2} dimensions")
        if (channels := input.shape[-rank - 1]) % self.groups:
            raise ValueError(f"{name}: got {channels} channels, which {self.groups} groups do not divide")
        self.in_channels = channels
        _materialize(self, self.out_channels, weight=conv.weight_shape(self))


class _LazyNormBase(_LazyLayer):
    def __init__(
        self,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(eps, momentum, affine, track_running_stats, device, dtype, bias=bias)
        if track_running_stats:
            self.num_batches_tracked.zero_()

    def initialize_parameters(self, input: Tensor) -> None:
        self.num_features = input.shape[1]
        _materialize(self, self.num_features)


class LazyConv1d(_LazyConvXdMixin, conv.Conv1d):
    """`Conv1d`, with `in_channels` taken from its first input."""

    cls_to_become = conv.Conv1d


class LazyConvTranspose1d(_LazyConvXdMixin, conv.ConvTranspose1d):
    """`ConvTranspose1d`, with `in_channels` taken from its first input."""

    cls_to_become = conv.ConvTranspose1d


class LazyBatchNorm1d(_LazyNormBase, batchnorm.BatchNorm1d):
    """`BatchNorm1d`, with `num_features` taken from its first input."""

    cls_to_become = batchnorm.BatchNorm1d


class LazyInstanceNorm1d(_LazyNormBase, instancenorm.InstanceNorm1d):
    """`InstanceNorm1d`, with `num_features` taken from its first input."""

    cls_to_become = instancenorm.InstanceNorm1d


class LazyConv2d(_LazyConvXdMixin, conv.Conv2d):
    """`Conv2d`, with `in_channels` taken from its first input."""

    cls_to_become = conv.Conv2d


class LazyConvTranspose2d(_LazyConvXdMixin, conv.ConvTranspose2d):
    """`ConvTranspose2d`, with `in_channels` taken from its first input."""

    cls_to_become = conv.ConvTranspose2d


class LazyBatchNorm2d(_LazyNormBase, batchnorm.BatchNorm2d):
    """`BatchNorm2d`, with `num_features` taken from its first input."""

    cls_to_become = batchnorm.BatchNorm2d


class LazyInstanceNorm2d(_LazyNormBase, instancenorm.InstanceNorm2d):
    """`InstanceNorm2d`, with `num_features` taken from its first input."""

    cls_to_become = instancenorm.InstanceNorm2d


class LazyConv3d(_LazyConvXdMixin, conv.Conv3d):
    """`Conv3d`, with `in_channels` taken from its first input."""

    cls_to_become = conv.Conv3d


class LazyConvTranspose3d(_LazyConvXdMixin, conv.ConvTranspose3d):
    """`ConvTranspose3d`, with `in_channels` taken from its first input."""

    cls_to_become = conv.ConvTranspose3d


class LazyBatchNorm3d(_LazyNormBase, batchnorm.BatchNorm3d):
    """`BatchNorm3d`, with `num_features` taken from its first input."""

    cls_to_become = batchnorm.BatchNorm3d


class LazyInstanceNorm3d(_LazyNormBase, instancenorm.InstanceNorm3d):
    """`InstanceNorm3d`, with `num_features` taken from its first input."""

    cls_to_become = instancenorm.InstanceNorm3d
