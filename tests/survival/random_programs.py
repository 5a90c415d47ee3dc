"""Random programs of views, in-place ops and mixed dtypes, run line by line in evenflow and PyTorch, then backward.

`test_random_programs.py` runs this file, and says how to run it for longer.
"""

import argparse
import contextlib
import math
import re
import time
import warnings

import numpy as np
import torch
from harness import DTYPES, FLOATS, TOLERANCE, assert_same, gradients, to_numpy
from hypothesis import HealthCheck, given, seed, settings, strategies as st
from program_steps import COMPUTATIONS, RELABELLINGS, VIEWS, WRITES, Blanks, choices

import evenflow

SIZES = [3, 2, 4, 1, 3, 2, 5, 9, 0, 35]
MOST_ELEMENTS = 2000
LARGEST_FLOAT = 1e4
NAME = re.compile(r"\bt\d+")


class Unspecified(Exception):
    """PyTorch's answer from here on depends on the order of writes, or on roundings that have grown."""


def data(library, shape, dtype, salt, below=None):
    """Quarters and small integers, whose sums and products are mostly exact."""
    values = np.random.default_rng(salt).integers(*((-9, 10) if below is None else (0, below or 1)), shape)
    values = values / 4 if dtype in FLOATS else values > 0 if dtype == "bool" else values
    return library.tensor(np.asarray(values).reshape(shape)).to(getattr(library, dtype))


def offsets(tensor):
    return np.tensordot(tensor.stride(), np.indices(tensor.shape), 1).ravel() + tensor.storage_offset()


def shares_memory(first, second):
    return first.untyped_storage().data_ptr() == second.untyped_storage().data_ptr()


def error_from(line, library, variables):
    try:
        exec(line, {"torch": library, "data": data, "gradients": gradients}, variables)
    except Exception as error:
        return error
    return None


class Program:
    """Lines of Python, and the variables that they have made in each library."""

    def __init__(self, rng):
        self.rng, self.lines = rng, []
        self.ours, self.tensors = {}, {}
        self.coarsest = 0.0  # the relative tolerance of the least precise dtype so far
        self.is_stale = False  # whether backward has needed a tensor that was since overwritten

    def grow(self):
        for _ in range(2):
            self.new(tuple(self.rng.choice(SIZES) for _ in range(self.rng.choice([2, 1, 2, 3, 0, 4]))))
        self.subjects = list(self.tensors)
        for _ in range(self.rng.randint(4, 16)):
            name = self.rng.choice(self.subjects[-self.rng.choice([2, 99]) :])
            table = self.rng.choice([VIEWS, WRITES, COMPUTATIONS] * 5 + [RELABELLINGS])
            line = self.rng.choice(choices(table)).format_map(Blanks(self, name))
            if table is WRITES:
                self.write(name, line)
            elif table is RELABELLINGS:
                self.run(line)
            elif (made := self.assign(line)) and self.tensors[made].numel() <= MOST_ELEMENTS:
                self.subjects.append(made)
        self.backward([name for name in self.subjects if self.rng.random() < 0.6])

    def new(self, shape, dtype=None, below=None):
        dtype = dtype or self.rng.choice(["float32", "float64"] * 6 + DTYPES)
        order = self.rng.sample(range(len(shape)), len(shape)) if self.rng.random() < 0.4 else range(len(shape))
        step = self.rng.choice([1, 1, 1, 2]) if shape and math.prod(shape) < MOST_ELEMENTS else 1
        stored = tuple(shape[dim] * (step if dim == order[-1] else 1) for dim in order)
        text = f"data(torch, {stored}, {dtype!r}, {len(self.lines)}, {below})"
        text += f"[..., ::{step}]" * (step > 1) + f".permute({np.argsort(order).tolist()})" * (len(shape) > 1)
        role = self.rng.choice(["result", "result", "result", "leaf", "constant"]) if dtype in FLOATS else "constant"
        name = self.assign(f"{text}.detach()" + ".requires_grad_()" * (role != "constant"))
        return self.assign(f"{name}.clone()") if role == "result" else name

    def assign(self, expression):
        """The name of the new variable, or None if both libraries refuse."""
        name = f"t{len(self.lines)}"
        if not self.run(f"{name} = {expression}"):
            return None
        ours, theirs = self.ours[name], self.tensors[name]
        self.compare(name)
        sources = [other for other in self.tensors if other != name and self.tensors[other].numel()]
        aliases = [other for other in sources if shares_memory(theirs, self.tensors[other])]
        if theirs.numel():
            assert [other for other in sources if shares_memory(ours, self.ours[other])] == aliases, "aliases"
        if not aliases:
            self.adopt(name)
        return name

    def write(self, name, line):
        target = self.tensors[name]
        if len(set(offsets(target))) < target.numel():
            if torch._debug_has_internal_overlap(target) == 1 and line.startswith((f"{name}.add_", f"{name}.copy_")):
                self.run(line)  # refused, as it is expanded
            return
        copies = {other: tensor.detach().clone() for other, tensor in self.tensors.items()}
        copies["target"] = copies[name].clone()
        if not self.run(line):
            return
        # Where operands overlap and PyTorch does not refuse, the answer is the one for copies of them.
        apart = line.replace(f"out={name}", "out=target") if "out=" in line else line.replace(name, "target", 1)
        exec(apart, {"torch": torch}, copies)
        target.data.copy_(copies["target"])
        self.compare(name)
        self.adopt(name)
        for other, tensor in self.tensors.items():
            if shares_memory(tensor, target):
                self.compare(other)
                with contextlib.suppress(RuntimeError):
                    _ = tensor.grad_fn  # until this is read, PyTorch may take a view for the leaf that it was

    def run(self, line):
        """Whether the line ran. If not, both libraries raised errors of one class."""
        self.lines.append(line)
        with torch.autograd.graph.saved_tensors_hooks(self.pack, self.unpack):
            theirs = error_from(line, torch, self.tensors)
        ours = error_from(line, evenflow, self.ours)
        if ours is None and theirs is None:
            return True
        if ours is None or theirs is None:
            if self.may_differ(line, str(ours), str(theirs)):
                raise Unspecified
            raise ours or AssertionError(f"no error, where PyTorch raises {theirs!r}")
        if not isinstance(ours, RuntimeError if isinstance(theirs, RuntimeError) else type(theirs)):
            raise AssertionError(f"PyTorch raises {theirs!r}") from ours
        if "ZeroDivisionError" in str(theirs) and " = " not in line:
            raise Unspecified  # part of the target may have been written
        return False

    def may_differ(self, line, ours, theirs):
        """The cases in which only one library refuses. docs/semantics.md lists them."""
        operands = [self.tensors[name] for name in NAME.findall(line) if name in self.tensors]
        if "refer to a single memory location" in theirs:
            return any({0, 1} & set(operand.shape) for operand in operands)
        if theirs == "ZeroDivisionError":  # by a divisor that PyTorch has just overwritten
            return len(operands) == 2 and " = " not in line and shares_memory(*operands)
        if re.search("cannot be (cast|converted)|got bool", ours):
            return not all(operand.numel() and operand.ndim for operand in operands)
        return "returns multiple views" in theirs or (self.is_stale and "modified by an inplace operation" in ours)

    def pack(self, tensor):
        """PyTorch saves copies, so it has the true gradient even where it would refuse, and evenflow may not."""
        return tensor.detach(), tensor._version, tensor.detach().clone()

    def unpack(self, saved):
        tensor, version, copy = saved
        self.is_stale |= tensor._version != version
        return copy

    def compare(self, name):
        ours, theirs = self.ours[name], self.tensors[name]
        if theirs.is_floating_point():
            if (theirs.detach().abs() > LARGEST_FLOAT).logical_and(theirs.detach().isfinite()).any():
                raise Unspecified
            self.coarsest = max(self.coarsest, TOLERANCE[str(theirs.dtype).removeprefix("torch.")][0])
        elif theirs.requires_grad:
            raise Unspecified  # PyTorch lets `fill_` give an integer tensor a history
        assert_same(ours, theirs, slack=4)
        assert not theirs.numel() or ours.storage_offset() == theirs.storage_offset(), "offset"

    def adopt(self, name):
        """Take PyTorch's roundings, unseen by autograd, lest a last bit decide a later comparison or cast."""
        if self.tensors[name].is_floating_point():
            self.ours[name].data.copy_(evenflow.tensor(to_numpy(self.tensors[name])))

    def backward(self, outputs):
        leaves = [name for name, tensor in self.tensors.items() if tensor.requires_grad and tensor._base is None]
        leaves = [name for name in leaves if self.tensors[name].is_leaf]
        if not all(tensor.detach().isfinite().all() for tensor in self.tensors.values()):
            raise Unspecified
        if leaves and self.run(f"grads = gradients(torch, [{', '.join(outputs)}], [{', '.join(leaves)}])"):
            for ours, theirs in zip(self.ours["grads"], self.tensors["grads"], strict=True):
                assert (str(ours.dtype), ours.shape) == (str(theirs.dtype), theirs.shape)
                ours, theirs = to_numpy(ours).astype(float), to_numpy(theirs).astype(float)
                scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=1)
                np.testing.assert_allclose(ours, theirs, 0, 30 * self.coarsest * scale)


def check(rng):
    program = Program(rng)
    try:
        program.grow()
    except Unspecified:
        pass
    except Exception as error:
        error.add_note("\n".join(["The program:", *program.lines]))
        raise
    return len(program.lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=0, help="run further batches until this time has passed")
    parser.add_argument("--batch", type=int, default=200, help="programs for each run of Hypothesis")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    evenflow.set_default_device(options.device)
    lengths, end = [], time.monotonic() + options.seconds

    @settings(max_examples=options.batch, deadline=None, database=None, suppress_health_check=list(HealthCheck))
    @given(st.randoms(note_method_calls=False))
    def programs_agree(rng):
        lengths.append(check(rng))

    while not lengths or time.monotonic() < end:
        seed(f"{options.seed} {len(lengths)}")(programs_agree)()
    print(f"{len(lengths)} programs agree, in {sum(lengths)} lines")


if __name__ == "__main__":
    main()
