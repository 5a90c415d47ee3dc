"""The `cpu` backend's table of families."""

from __future__ import annotations

from evenflow.runtime.cpu.gemm_plan import plan_contraction
from evenflow.runtime.cpu.map import plan_map
from evenflow.runtime.cpu.reduce import plan_reduce
from evenflow.runtime.cpu.scan import plan_scan
from evenflow.runtime.cpu.scatter import plan_scatter
from evenflow.runtime.shared.host import HostBackend


class CpuBackend(HostBackend):
    map = staticmethod(plan_map)
    reduce = staticmethod(plan_reduce)
    scan = staticmethod(plan_scan)
    scatter = staticmethod(plan_scatter)
    contract = staticmethod(plan_contraction)
