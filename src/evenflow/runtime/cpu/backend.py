"""The `cpu` backend's table of families and tuned kernels."""

from __future__ import annotations

from collections.abc import Sequence

from evenflow.core.dtypes import DType
from evenflow.runtime.cpu.attention import plan_attention
from evenflow.runtime.cpu.depthwise import plan_depthwise
from evenflow.runtime.cpu.gemm import multiplies_pairs
from evenflow.runtime.cpu.gemm_plan import plan_contraction, plan_fused_contraction
from evenflow.runtime.cpu.int8_gemm import plan_int8_linear
from evenflow.runtime.cpu.launcher import NativeLaunch, can_chain, chained
from evenflow.runtime.cpu.map import plan_map
from evenflow.runtime.cpu.normalize import plan_normalize
from evenflow.runtime.cpu.packed_gemm import panel_width, plan_packed_contraction
from evenflow.runtime.cpu.random import plan_shuffle, plan_twister
from evenflow.runtime.cpu.reduce import plan_reduce
from evenflow.runtime.cpu.scan import plan_scan
from evenflow.runtime.cpu.scatter import plan_scatter
from evenflow.runtime.cpu.target import host
from evenflow.runtime.interface import Launch, Step
from evenflow.runtime.shared.host import HostBackend


class CpuBackend(HostBackend):
    tracks_writes = True

    map = staticmethod(plan_map)
    reduce = staticmethod(plan_reduce)
    scan = staticmethod(plan_scan)
    scatter = staticmethod(plan_scatter)
    contract = staticmethod(plan_contraction)
    fused_contract = staticmethod(plan_fused_contraction)
    normalize = staticmethod(plan_normalize)
    attention = staticmethod(plan_attention)
    depthwise = staticmethod(plan_depthwise)
    int8_linear = staticmethod(plan_int8_linear)
    panel_width = staticmethod(panel_width)
    packed_contract = staticmethod(plan_packed_contraction)
    shuffle = staticmethod(plan_shuffle)
    twister = staticmethod(plan_twister)

    def multiplies_natively(self, half: DType) -> bool:
        return multiplies_pairs(half, half, host())

    def expecting(self, launch: Launch, specs: Sequence[object]) -> Launch:
        return launch.bound(specs) if type(launch) is NativeLaunch else super().expecting(launch, specs)

    def chain(self, steps: Sequence[Step], arguments: int, repeats: int = 1) -> Launch:
        if can_chain(steps, arguments):
            return chained(steps, arguments, repeats=repeats)
        return super().chain(steps, arguments, repeats)
