"""The figures of docs/performance.md that `evenflow bench` does not give: peak arithmetic, start-up and compile time.

usage: python tools/measure_machine.py
"""

import os
import subprocess
import sys
import tempfile
import time

import evenflow
from evenflow.core.dtypes import float32, int64
from evenflow.runtime.cpu.builder import Variable, literal, loop, multiply_add, target
from evenflow.runtime.cpu.compiler import compiled
from evenflow.runtime.cpu.kernel import define_kernel
from evenflow.runtime.cpu.launcher import launcher
from evenflow.runtime.cpu.target import host

CHAINS, STEPS, TASKS = 12, 1 << 20, 64

FIRST_RESULT = """
import time
start = time.perf_counter()
import {} as torch
(torch.tensor([-7, 7]) // 2).tolist()
print(time.perf_counter() - start)
"""

FIRST_STEP = """
import time, evenflow
from evenflow.runtime.cpu import compiler
from evenflow.bench.cases import SUITES
times, machine_code = [], compiler.machine_code
def timed(*arguments):
    start = time.perf_counter()
    code = machine_code(*arguments)
    times.append(time.perf_counter() - start)
    return code
compiler.machine_code = timed
SUITES["resnet50"][0].prepare(evenflow, "cpu", False)()
print(f"{sum(times):.1f} s for {len(times)} kernels")
"""


def write_multiply_adds():
    def body(kernel):
        (seed,) = kernel.take(1)
        factor = seed.to(float32).splat(target().lanes(float32))
        for _ in kernel.tasks():
            sums = [Variable(factor + literal(chain, float32)) for chain in range(CHAINS)]
            for _ in loop(0, STEPS):
                for each in sums:
                    each.value = multiply_add(each.value, factor, factor)
            for each in sums:
                kernel.faults.value |= (each.value < 0).any().to(int64)

    define_kernel(body)


def peak_gflops():
    """Independent multiply-adds in registers, on all threads."""
    launch, times = launcher(compiled(write_multiply_adds), [], [1], TASKS, use_pool=True), []
    for _ in range(20):
        start = time.perf_counter()
        launch()
        times.append(time.perf_counter() - start)
    return 2 * CHAINS * STEPS * TASKS * host().lanes(float32) / min(times) / 1e9


def output_of(code, **environment):
    environment["PYTHONDONTWRITEBYTECODE"] = ""  # an installed package has its bytecode
    return subprocess.check_output([sys.executable, "-c", code], env=os.environ | environment, text=True).strip()


if __name__ == "__main__":
    print(f"Peak on {evenflow.get_num_threads()} threads: {peak_gflops():.0f} GFLOP/s in float32")
    rounds = [[float(output_of(FIRST_RESULT.format(name))) for name in ("evenflow", "torch")] for _ in range(7)]
    ours, theirs = map(min, zip(*rounds, strict=True))
    print(f"Import to first result: {ours:.2f} s, and PyTorch {theirs:.2f} s: {theirs / ours:.1f} times faster")
    with tempfile.TemporaryDirectory() as empty:
        print("Compiling for a first-ever ResNet-50 step:", output_of(FIRST_STEP, EVENFLOW_CACHE_DIR=empty))
