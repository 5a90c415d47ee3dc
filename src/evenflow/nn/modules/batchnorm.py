"""Batch normalisation."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from evenflow.core import dtypes
from evenflow.core.devices import DeviceLike
from evenflow.core.dtypes import DType
from evenflow.engine.tensor import Tensor
from evenflow.nn import functional as F
from evenflow.nn.modules._layer import empty_parameter, fill_affine, variant
from evenflow.nn.modules.module import Module
from evenflow.operators.creation.factories import empty

if TYPE_CHECKING:
    from evenflow.distributed._groups import Group
else:
    Group = Any  # importing `distributed` would join a launcher's job


@variant(ranks=())  # the numbers of dimensions that an input may have; empty allows any
class _NormBase(Module):
    """A norm with a scale, a shift and running statistics for each channel, all optional."""

    _version = 2  # version 1 had no `num_batches_tracked`

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        self.register_parameter("weight", empty_parameter(num_features, device, dtype, affine))
        self.register_parameter("bias", empty_parameter(num_features, device, dtype, affine and bias))
        for name, shape, buffer_dtype in (
            ("running_mean", [num_features], dtype),
            ("running_var", [num_features], dtype),
            ("num_batches_tracked", [], dtypes.int64),
        ):
            self.register_buffer(name, empty(shape, device=device, dtype=buffer_dtype) if track_running_stats else None)
        self.reset_parameters()

    def reset_running_stats(self) -> None:
        """Reset the running mean, variance and batch count."""
        if self.track_running_stats:
            self.running_mean.zero_()
            self.running_var.fill_(1)
            self.num_batches_tracked.zero_()

    def reset_parameters(self) -> None:
        """Forget the running statistics, and set the weight to 1 and the bias to 0."""
        self.reset_running_stats()
        fill_affine(self)

    def _check_input_dim(self, input: Tensor) -> None:
        if self.__variant__.ranks and input.ndim not in self.__variant__.ranks:
            ranks = " or ".join(map(str, self.__variant__.ranks))
            raise ValueError(f"{type(self).__name__}: got shape {list(input.shape)}; it takes {ranks} dimensions")

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, local_metadata: dict[str, Any], *rest: Any, **named: Any
    ) -> None:
        if (local_metadata.get("version") or 1) < 2 and self.track_running_stats:
            state_dict.setdefault(f"{prefix}num_batches_tracked", self.num_batches_tracked)
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *rest, **named)

    def extra_repr(self) -> str:
        return (
            f"{self.num_features}, eps={self.eps}, momentum={self.momentum}, affine={self.affine}, "
            f"bias={self.bias is not None}, track_running_stats={self.track_running_stats}"
        )


class _BatchNorm(_NormBase):
    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        mean, var, momentum = _count_batch(self)
        return _normalised(self, input, mean, var, momentum)


def _count_batch(norm: _NormBase) -> tuple[Tensor | None, Tensor | None, float]:
    """Count a batch if the norm is training. Returns the running mean and variance, and the momentum for them."""
    momentum = norm.momentum
    if norm.training and not norm.track_running_stats:
        return None, None, momentum or 0.0
    if norm.training and (batches := norm.num_batches_tracked) is not None:
        batches.add_(1)
        if momentum is None:  # a cumulative average, in which every batch weighs the same
            momentum = 1 / batches.item()
    return norm.running_mean, norm.running_var, momentum or 0.0


def _normalised(norm: _NormBase, input: Tensor, mean: Tensor | None, var: Tensor | None, momentum: float) -> Tensor:
    from_batch = norm.training or (mean is None and var is None)
    return F.batch_norm(input, mean, var, norm.weight, norm.bias, from_batch, momentum, norm.eps)


@variant(ranks=(2, 3))
class BatchNorm1d(_BatchNorm):
    """Normalises each channel of `(batch, channels[, length])`: by the batch in training, else by past batches."""


@variant(ranks=(4,))
class BatchNorm2d(_BatchNorm):
    """`BatchNorm1d` for `(batch, channels, height, width)`."""


@variant(ranks=(5,))
class BatchNorm3d(_BatchNorm):
    """`BatchNorm1d` for `(batch, channels, depth, height, width)`."""


class SyncBatchNorm(_BatchNorm):
    """Batch norm of `(batch, channels, ...)` that in training takes its statistics from all ranks of a group."""

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: Group = None,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)
        self.process_group = process_group

    def _check_input_dim(self, input: Tensor) -> None:
        if input.ndim < 2 or not input.shape[1]:
            raise ValueError(f"SyncBatchNorm: got shape {list(input.shape)}; it takes [batch, channels, ...]")

    def forward(self, input: Tensor) -> Tensor:
        # Imported here, as few programs that use `nn` need `distributed`.
        from evenflow.nn.modules._across_ranks import batch_norm_across_ranks, has_other_ranks

        self._check_input_dim(input)
        mean, var, momentum = _count_batch(self)
        if not (self.training and has_other_ranks(self.process_group)):
            return _normalised(self, input, mean, var, momentum)
        if input.shape[1] != self.num_features or not input.is_floating_point():
            raise RuntimeError(f"SyncBatchNorm: got {input._meta}; it takes floats in {self.num_features} channels")
        return batch_norm_across_ranks(input, mean, var, self.weight, self.bias, momentum, self.eps, self.process_group)

    @classmethod
    def convert_sync_batchnorm(cls, module: Module, process_group: Group = None) -> Module:
        """The module, with each batch norm replaced by a `SyncBatchNorm` that has the very same tensors."""
        converted = module
        if isinstance(module, _BatchNorm):
            settings = module.eps, module.momentum, module.affine, module.track_running_stats
            converted = cls(module.num_features, *settings, process_group).train(module.training)
            for name in ("weight", "bias", "running_mean", "running_var", "num_batches_tracked"):
                setattr(converted, name, getattr(module, name))
        for name, child in module.named_children():
            converted.add_module(name, cls.convert_sync_batchnorm(child, process_group))
        return converted
