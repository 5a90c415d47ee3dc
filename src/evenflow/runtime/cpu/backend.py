"""The `cpu` backend's table of families."""

from __future__ import annotations

from collections.abc import Sequence

from evenflow.runtime.cpu.gemm_plan import plan_contraction
from evenflow.runtime.cpu.launcher import with_native_checks
from evenflow.runtime.cpu.map import plan_map
from evenflow.runtime.cpu.reduce import plan_reduce
from evenflow.runtime.cpu.scan import plan_scan
from evenflow.runtime.cpu.scatter import plan_scatter
from evenflow.runtime.interface import Launch
from evenflow.runtime.shared.host import HostBackend


class CpuBackend(HostBackend):
    map = staticmethod(plan_map)
    reduce = staticmethod(plan_reduce)
    scan = staticmethod(plan_scan)
    scatter = staticmethod(plan_scatter)
    contract = staticmethod(plan_contraction)

    def expecting(self, launch: Launch, specs: Sequence[object]) -> Launch:
        return with_native_checks(launch, specs) or super().expecting(launch, specs)
