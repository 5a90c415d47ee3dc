"""Instance normalisation."""

from __future__ import annotations

from evenflow.core.devices import DeviceLike
from evenflow.core.dtypes import DType
from evenflow.engine.tensor import Tensor
from evenflow.nn import functional as F
from evenflow.nn.modules._layer import variant
from evenflow.nn.modules.batchnorm import _NormBase


class _InstanceNorm(_NormBase):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)

    def _get_no_batch_dim(self) -> int:
        return int(self.__variant__.ranks[0])

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        batch = input if input.ndim != self._get_no_batch_dim() else input.unsqueeze(0)
        if self.affine and batch.shape[1] != self.num_features:
            raise ValueError(f"{type(self).__name__}: got {batch.shape[1]} channels; it takes {self.num_features}")
        from_input = self.training or not self.track_running_stats
        output = F.instance_norm(
            batch,
            self.running_mean,
            self.running_var,
            self.weight,
            self.bias,
            from_input,
            self.momentum or 0.0,
            self.eps,
        )
        return output if batch is input else output.squeeze(0)


@variant(ranks=(2, 3))
class InstanceNorm1d(_InstanceNorm):
    """Normalises each channel of each sample of `([batch, ]channels, length)`."""


@variant(ranks=(3, 4))
class InstanceNorm2d(_InstanceNorm):
    """`InstanceNorm1d` for `([batch, ]channels, height, width)`."""


@variant(ranks=(4, 5))
class InstanceNorm3d(_InstanceNorm):
    """`InstanceNorm1d` for `([batch, ]channels, depth, height, width)`."""
