"""Schedules for the learning rate. Call a scheduler's `step` after the optimizer's."""

from typing import TYPE_CHECKING

from evenflow.core.namespaces import adopt_exports as _adopt_exports, serve_lazily as _serve_lazily
from evenflow.optim.lr_scheduler._base import (
    ChainedScheduler as ChainedScheduler,
    LRScheduler as LRScheduler,
    SequentialLR as SequentialLR,
)
from evenflow.optim.lr_scheduler._cycles import (
    CosineAnnealingLR as CosineAnnealingLR,
    CosineAnnealingWarmRestarts as CosineAnnealingWarmRestarts,
    OneCycleLR as OneCycleLR,
)
from evenflow.optim.lr_scheduler._factors import (
    ConstantLR as ConstantLR,
    ExponentialLR as ExponentialLR,
    LambdaLR as LambdaLR,
    LinearLR as LinearLR,
    MultiplicativeLR as MultiplicativeLR,
    MultiStepLR as MultiStepLR,
    PolynomialLR as PolynomialLR,
    StepLR as StepLR,
)
from evenflow.optim.lr_scheduler._plateau import ReduceLROnPlateau as ReduceLROnPlateau

if TYPE_CHECKING:
    from evenflow.optim.lr_scheduler._cyclic import CyclicLR as CyclicLR

_LRScheduler = LRScheduler  # the older name, which many programs subclass

_serve_lazily(__name__, _cyclic=["CyclicLR"])

_adopt_exports(__name__)
