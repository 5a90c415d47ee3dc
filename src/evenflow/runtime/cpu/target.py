"""The processor that code is generated for."""

from __future__ import annotations

import functools
import importlib
from typing import NamedTuple

import llvmlite.binding as llvm

from evenflow.core.dtypes import DType


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str  # LLVM's list, such as "+avx2,-avx512f"

    def has(self, feature: str) -> bool:
        return f",+{feature}," in f",{self.features},"

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def vector_bytes(self) -> int:
        return 64 if self.has("avx512f") else 32 if self.has("avx") else 16

    @property
    def registers(self) -> int:
        return 32 if self.has("avx512f") or self.is_arm else 16

    @property
    def converts_float16(self) -> bool:
        return self.has("f16c") or self.is_arm

    @property
    def has_bfloat16_dot(self) -> bool:
        return self.has("avx512bf16")

    def lanes(self, dtype: DType) -> int:
        return self.vector_bytes // dtype.itemsize


@functools.cache
def host() -> Target:
    features = llvm.get_host_cpu_features()
    # LLVM does not report NEON's dot product, and NumPy does.
    if importlib.import_module("numpy._core._multiarray_umath").__cpu_features__.get("ASIMDDP"):
        features["dotprod"] = True
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features.flatten())
