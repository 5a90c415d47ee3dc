"""Kernels on processors and systems other than this one."""

import platform
import sys

import pytest

from evenflow.runtime.cpu.target import host

# What LLVM may call of its own accord. Its helpers for halves and 128-bit division are not in the process.
C_LIBRARY = {"memcpy", "memset", "memmove"} | {
    name + suffix for name in ("floor", "ceil", "trunc", "rint", "fma", "fmod", "sqrt") for suffix in ("", "f")
}

CROSS_COMPILE = """
    import struct, sys, kernel_tour
    from evenflow.runtime.cpu import backend, compiler
    from evenflow.runtime.cpu.target import Target

    def undefined_symbols(code):
        if code.startswith(b"\\x7fELF"):
            table, count = struct.unpack_from("<Q12xH", code, 40)
            sections = [struct.unpack_from("<4xI16xQQI", code, table + 64 * number) for number in range(count)]
            _, start, size, strings = next(section for section in sections if section[0] == 2)
            symbols, names = struct.iter_unpack("<I2xH16x", code[start : start + size]), sections[strings][1]
        else:  # Mach-O, where each name begins with an underscore
            place = 32
            while (command := struct.unpack_from("<2I", code, place))[0] != 2:
                place += command[1]
            start, count, strings = struct.unpack_from("<3I", code, place + 8)
            symbols, names = struct.iter_unpack("<IxB10x", code[start : start + 16 * count]), strings + 1
        return {{code[names + name :].partition(b"\\0")[0].decode() for name, home in symbols if name and not home}}

    wanted = {{}}
    for module in [each for each in sys.modules.values() if vars(each).get("compiled") is compiler.compiled]:
        if module is not compiler:
            module.compiled = lambda *key: compiler.compiled(*wanted.setdefault(repr(key), key))
    list(kernel_tour.tour())
    objects = [compiler.machine_code(Target{target}, "kernel", *key) for key in wanted.values()]
    print(len(objects), *set().union(*(undefined_symbols(code) for code in objects)))
"""


@pytest.mark.parametrize(
    "target",
    [
        ("x86_64-unknown-linux-gnu", "x86-64", ""),
        (
            "x86_64-unknown-linux-gnu",
            "znver4",
            "+avx,+avx2,+f16c,+fma,+avx512f,+avx512bw,+avx512vl,+avx512bf16,+avx512vnni",
        ),
        ("aarch64-unknown-linux-gnu", "generic", "+neon"),
        ("arm64-apple-darwin23.0.0", "apple-m1", "+dotprod"),
        ("x86_64-pc-windows-msvc-elf", "x86-64-v3", "+avx,+avx2,+f16c,+fma,+avxvnni"),
    ],
    ids=["baseline", "avx512", "aarch64", "macos", "windows"],
)
def test_kernels_compile_and_need_only_the_c_library(run_apart, target):
    count, *symbols = run_apart(CROSS_COMPILE.format(target=target)).split()
    assert int(count) > 100
    assert "evenflow.PyThread_start_new_thread" in symbols  # the pool is among them
    allowed = C_LIBRARY | ({"__chkstk"} if "windows" in target[0] else set())  # LLVM's loader provides this stack probe
    allowed |= {"bzero"} if "darwin" in target[0] else set()
    assert {symbol for symbol in symbols if not symbol.startswith("evenflow.")} <= allowed


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it runs x86-64 code")
@pytest.mark.parametrize(
    ("features", "registers"),
    [("", 16), ("+dotprod", 32), ("+avx,+avx2,+avxvnni", 16), ("+avx512f,+avx512bf16,+avx512vnni", 32)],
    ids=["SSE", "NEON", "AVX2", "AVX-512"],
)
def test_the_shapes_of_other_processors_give_the_same_answers(run_apart, features, registers):
    """All run as baseline instructions: LLVM splits wider vectors, and each dot product has a stand-in."""
    code = f"""
        import sys, evenflow as torch, kernel_tour
        from evenflow.runtime.cpu import backend, compiler, int8_dot, microkernel, target

        def dot_pairs(a, b, total):
            for half in (lambda word: word & -65536, lambda word: word.binary("shl", 16)):
                total = total + half(a).cast("bitcast", torch.float32) * half(b).cast("bitcast", torch.float32)
            return total

        def dot_bytes(total, a, b, widening="sext"):
            products = a.cast(widening, torch.int32) * b.cast("sext", torch.int32)
            return sum((products.shuffle(range(byte, products.lanes, 4)) for byte in range(4)), total)

        int8_dot.sdot, int8_dot.vpdpbusd = dot_bytes, lambda *operands: dot_bytes(*operands, "zext")
        microkernel.dot_pairs, target.Target.registers = dot_pairs, {registers}
        machine, real = target.Target(target.host().triple, "x86-64", ""), target.host
        pretended = machine._replace(features="{features}", cpu="for the tests, with {registers} registers")
        for module in [each for each in sys.modules.values() if vars(each).get("host") is real]:
            module.host = lambda: pretended
        compiler._machine = lambda _: compiler._new_machine(machine)
        compiler._engine = lambda engine=compiler.llvm.create_mcjit_compiler(
            compiler.llvm.parse_assembly(""), compiler._new_machine(machine)): engine
        torch.set_num_threads(1)
        results = list(kernel_tour.tour())
        torch.set_default_device("numpy")
        for ours, plain in zip(results, kernel_tour.tour(), strict=True):
            ours, plain = ours.double().nan_to_num(), plain.cpu().double().nan_to_num()
            assert (ours - plain).norm() <= 1e-3 * plain.norm(), (ours, plain)
        print(len(results))
    """
    assert int(run_apart(code)) > 90


@pytest.mark.skipif(sys.platform != "linux", reason="it uses mprotect")
@pytest.mark.parametrize("at_end", [True, False], ids=["end", "start"])
def test_kernels_stay_inside_their_buffers(run_apart, at_end):
    code = f"""
        import ctypes, functools, mmap, numpy as np, kernel_tour
        from evenflow.runtime.shared import allocator

        def guarded(nbytes):
            size = -(-nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
            memory = np.frombuffer(mmap.mmap(-1, size + 2 * mmap.PAGESIZE), np.uint8)
            for page in (0, mmap.PAGESIZE + size):
                assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + page), mmap.PAGESIZE, 0) == 0
            return memory[mmap.PAGESIZE + (size - nbytes) * {at_end} :][:nbytes]

        allocator.allocator = lambda nbytes: functools.partial(guarded, nbytes)
        sizes = [(67, 13), (1, 2), (7, 7), (8, 8), (33, 9), (300, 14), (529, 31)]
        print(sum(1 for length, side in sizes for _ in kernel_tour.tour(length, side)))
    """
    assert int(run_apart(code)) > 600


@pytest.mark.skipif(not host().has("avx2"), reason="it runs AVX2 code")
def test_the_avx2_dot_product_of_bytes_does_not_saturate(run_apart, tmp_path):
    """A processor with VNNI would never choose this form. The cache is a new one, as its keys do not know of it."""
    code = f"""
        import os
        os.environ["EVENFLOW_CACHE_DIR"] = {str(tmp_path)!r}
        import evenflow as torch
        from evenflow.runtime.cpu import int8_dot

        int8_dot.dot_for = lambda processor: int8_dot._Pmaddubsw(8, mr=4, vectors=2)
        layer, x = torch.nn.Linear(128, 40, bias=False), torch.randint(2, (7, 128)) * 254.0 - 127
        layer.weight.data = torch.randint(2, (40, 128)) * 254.0 - 127
        print(torch.equal(torch.ao.nn.quantized.dynamic.Linear.from_float(layer)(x), layer(x)))
    """
    assert run_apart(code).strip() == "True"
