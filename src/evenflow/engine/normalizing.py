"""`Normalization` reduces some dimensions to statistics, and then maps each element with them, unseen by autograd."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

from evenflow.core import dtypes
from evenflow.core.meta import Meta, packed_meta
from evenflow.core.shapes import Shape
from evenflow.engine.dispatch import plans
from evenflow.engine.kernels import Map, Operand, Reduction, Spec, access, device_of, shape_of, specs_of
from evenflow.engine.tensor import Tensor, allocate
from evenflow.formula.program import Formula
from evenflow.runtime import backend_of

_Run = Callable[[Tensor, Sequence[Operand]], list[Tensor]]


class Normalization:
    """The pattern of softmax, the norms and their gradients. A backend may run it as one kernel.

    Each reduction takes the operands and then the statistics of the reductions before it. The formula takes them all.
    """

    def __init__(self, reductions: Sequence[Reduction], formula: Formula) -> None:
        self._reductions, self._map = reductions, Map(formula)
        self._plans: dict[Hashable, _Run] = plans.new_cache()

    def __call__(self, dims: Shape, out: Tensor, *operands: Operand) -> list[Tensor]:
        """Fill `out`, which is new. Returns the statistics, which keep `dims` with size 1, and are never halves."""
        key = dims, out._meta, specs_of(operands)
        return (self._plans.get(key) or plans.remember(self._plans, key, self._plan(*key)))(out, operands)

    def _plan(self, dims: Shape, out: Meta, specs: Sequence[Spec]) -> _Run:
        name, wide, shape = self._reductions[0].name, dtypes.widened(out.dtype), out.shape
        backend = backend_of(device_of(name, [out, *specs]))

        def in_steps(result: Tensor, operands: Sequence[Operand]) -> list[Tensor]:
            statistics: list[Tensor] = []
            for reduction in self._reductions:
                statistics += reduction.reduce(dims, *operands, *statistics, keepdim=True, dtype=wide)
            self._map(*operands, *statistics, out=result.data)
            return statistics

        if not out.numel or shape_of(name, specs) != shape:
            return in_steps
        statistic = packed_meta(wide, tuple([1 if dim in dims else size for dim, size in enumerate(shape)]), out.device)
        folds, count = [], 0
        for reduction in self._reductions:
            folds.append(reduction.fold([*specs, *[statistic] * count], wide))
            count += len(folds[-1].finish.outputs)
        everything = [*specs, *[statistic] * count]
        program, inputs = self._map.program(everything, out.dtype), [access(spec, shape) for spec in specs]
        fused = not program.has_complex and backend.normalize(
            tuple(folds), program, shape, dims, access(out, shape), inputs, [access(statistic, shape)] * count
        )
        if not fused:
            return in_steps
        launch = backend.expecting(fused, [out, *everything])

        def at_once(result: Tensor, operands: Sequence[Operand]) -> list[Tensor]:
            statistics = [allocate(statistic) for _ in range(count)]
            launch(result, *operands, *statistics)
            return statistics

        return at_once
