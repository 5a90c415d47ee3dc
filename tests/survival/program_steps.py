"""The lines that random programs are made of. Each `{blank}` is filled by the method of `Blanks` with that name."""

import math

from harness import DTYPES

VIEWS = """
    {x}[{slices}]; {x}[{slices}]; {x}[{slices}]; {x}.transpose({dim}, {dim}); {x}.permute({order}); {x}.t()
    {x}.unsqueeze({dim}); {x}.squeeze(); {x}.squeeze({dim}); {x}.select({axis}, {position}); {x}.view({regrouped})
    {x}.reshape({regrouped}); {x}.flatten({dim}); {x}.expand({broadened}); {x}.diagonal({small} - 1, 0, -1)
    {x}.narrow({axis}, {position}, 1); {x}.unfold({dim}, {small}, {small}); {x}.movedim({dim}, {dim}); {x}.detach()
    {x}.chunk(2, {dim})[-1]; {x}.split(2, {dim})[0]; {x}.unbind({dim})[0]; {x}.as_strided({strided})
    {x}.contiguous(); {x}.view_as({x}); {x}.to({dtype}); {x}.type_as({y}); {x}.ravel()
"""
COMPUTATIONS = """
    {x} + {operand}; {x} - {operand}; {x} * {operand}; {x} * {y}; {x} / {operand}; {scalar} - {x}; {x} // {operand}
    {x} % {operand}; {x} > {operand}; {x} == {operand}; {x} & {operand}; {x} ** 2; -{x}; {x}.abs(); {x}.relu()
    {x}.tanh(); {x}.sigmoid(); {x}.sin(); {x}.floor(); {x}.sign(); {x}.clamp(-2, 3); {x}.maximum({y}); {x}.clone()
    {x}.add({y}, alpha=2); {x}.where({mask}, {operand}); {x}.masked_fill({mask}, {scalar}); {x}.logical_xor({y})
    {x}.sum(); {x}.sum({dim}); {x}.sum({dim}, keepdim=True); {x}.mean({dim}); {x}.amax({dim}); {x}.argmin({dim})
    {x}.max({dim})[0]; {x}.any({dim}); {x}.cumsum({dim}); {x}.cummax({dim})[0]; {x}.softmax({dim}); {x}.flip({dim})
    {x}.sort(dim={dim}, stable=True)[0]; {x}.roll(1, {dim}); {x}.tril(); {x}.repeat({repeats}); {x}[{mask}]
    {x}[{before}{indices}]; {x}.index_select({axis}, {indices}); {x}.gather({axis}, {places}); {x} @ {factor}
    torch.cat([{x}, {twin}], {dim}); torch.stack([{x}, {twin}], {dim}); torch.zeros_like({x}); {x}.nonzero()
    torch.nn.functional.pad({x}, (1, 2))
"""
WRITES = """
    {x}.add_({operand}); {x}.add_({y}); {x}.sub_({operand}); {x}.mul_({operand}); {x}.mul_({y}); {x}.div_({operand})
    {x}.copy_({y}); {x}.copy_({y}); {x}.remainder_({operand}); {x}.lt_({y}.detach()); {x}.bitwise_xor_({operand})
    {x}.zero_(); {x}.fill_({scalar}); {x}.neg_(); {x}.abs_(); {x}.relu_(); {x}.tanh_(); {x}.clamp_(-1, 2); {x}.triu_()
    {x}.addcmul_({y}, {y}); {x}.masked_fill_({mask}, {scalar}); {x}.cumsum_({dim}); {x}[...] = {operand}
    {x}[{slices}] = {scalar}; {x}[{mask}] = {scalar}; {x}[{before}{indices}] = {scalar}; {x}[{slices}] += 1
    {x}[{before}{indices}] *= 2; {x}.index_fill_({axis}, {indices}, {scalar}); torch.add({twin}, {y}, out={x})
    {x}.scatter_add_({axis}, {places}, {twin}); {x}.index_add_({axis}, {shuffle}, {twin})
    {x}.index_copy_({axis}, {shuffle}, {twin}); {x}.scatter_({axis}, {places}, {scalar})
"""
RELABELLINGS = "{x}.transpose_({dim}, {dim}); {x}.unsqueeze_({dim}); {x}.squeeze_(); {x}.t_()"


def choices(table):
    return [template.strip() for line in table.strip().splitlines() for template in line.split(";")]


class Blanks:
    """The source text of arguments that mostly suit the tensor `x`. Those that are tensors are added to `program`."""

    def __init__(self, program, name):
        self.program, self.rng, self.name = program, program.rng, name
        self.tensor = program.tensors[name]
        self.shape = tuple(self.tensor.shape)
        # The dimension that `axis`, `position`, `indices` and their like agree on.
        self.chosen = self.rng.randrange(len(self.shape) or 1)
        self.length = self.shape[self.chosen] if self.shape else 1

    def __getitem__(self, blank):
        return getattr(self, blank)()

    def x(self):
        return self.name

    def y(self):
        """It broadcasts to `x`."""
        kept = self.shape[self.rng.randint(0, len(self.shape)) :]
        return self._shaped(self.rng.choice([self.shape, tuple(self.rng.choice([size, 1]) for size in kept)]))

    def twin(self):
        return self._shaped(self.shape)

    def factor(self):
        return self._shaped((*self.shape[-1:], *self.rng.choice([(), (1,), (3,), (17,)])))

    def _shaped(self, shape):
        """A tensor that the program has, another part of the memory of `x`, or a new one."""
        source = self.rng.choice(["new", "old", "old", "overlapping"])
        fitting = [name for name, tensor in self.program.tensors.items() if tensor.shape == shape]
        if source == "old" and fitting:
            return self.rng.choice(fitting)
        if source == "overlapping" and (name := self.program.assign(f"{self.name}.as_strided({self.strided(shape)})")):
            return name
        return self.program.new(shape, self.rng.choice([None, *[str(self.tensor.dtype).removeprefix("torch.")] * 2]))

    def mask(self):
        return self.program.new(self.shape, "bool")

    def indices(self):
        return self.program.new((min(self.small(), self.length),), "int64", below=self.length)

    def places(self):
        return self.program.new(self.shape, "int64", below=self.length)

    def shuffle(self):
        return f"torch.tensor({self.rng.sample(range(self.length), self.length)}, dtype=torch.int64)"

    def operand(self):
        return self.rng.choice([self.y, self.y, self.scalar])()

    def scalar(self):
        return self.rng.choice([2, -3, 1, 0, 0.5, -1.5, True])

    def small(self):
        return self.rng.randint(1, 3)

    def dtype(self):
        return f"torch.{self.rng.choice(DTYPES)}"

    def dim(self):
        return self.rng.randrange(-len(self.shape), len(self.shape) or 1)

    def axis(self):
        return self.chosen

    def before(self):
        return ":, " * self.chosen

    def position(self):
        return self.rng.randrange(self.length or 1)

    def order(self):
        return self.rng.sample(range(len(self.shape)), len(self.shape))

    def slices(self):
        parts = [":", "1:", ":-1", "::2", "1::3", "0", "-1", "None, :", "1:3"]
        return ", ".join(self.rng.choice(parts) for _ in self.shape) or "..."

    def regrouped(self):
        count = math.prod(self.shape)
        first = self.rng.choice([size for size in range(1, 9) if count % size == 0])
        return self.rng.choice([(-1,), (first, -1), (-1, 1, first), (*self.shape[:1], -1), self.shape[::-1]])

    def broadened(self):
        return (*self.rng.choice([(), (2,)]), *(self.small() if size == 1 else size for size in self.shape))

    def repeats(self):
        return tuple(self.rng.randint(1, 2) for _ in range(len(self.shape) + self.rng.randint(0, 1)))

    def strided(self, shape=None):
        """A shape, strides and an offset, which at times run past the end of the storage."""
        shape = (self.small(), self.small()) if shape is None else shape
        own = self.tensor.stride()[len(self.shape) - len(shape) :]
        odd = tuple(self.rng.randint(0, 4) for _ in shape)
        strides = self.rng.choice([odd, own, own[::-1]]) if len(own) == len(shape) else odd
        return f"{shape}, {strides}, {max(self.tensor.storage_offset() + self.rng.randint(-1, 2), 0)}"
