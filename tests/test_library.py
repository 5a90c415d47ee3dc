"""Operators that a program defines, through `library` and `ops`."""

import pytest
from harness import agree, both_refuse

import evenflow


def test_a_custom_op_has_its_own_derivative_and_shape_rule():
    def program(library):
        @library.library.custom_op("tests::scaled_sine", mutates_args=())
        def scaled_sine(x: library.Tensor, by: float = 2.0, *, shift: float = 0.0) -> library.Tensor:
            return library.from_numpy(x.detach().numpy() * by).sin() + shift

        def setup_context(ctx, inputs, keyword_only_inputs, output):
            ctx.save_for_backward(inputs[0])
            ctx.by = inputs[1] + keyword_only_inputs["shift"]  # wrong on purpose, to show that this rule is used

        scaled_sine.register_autograd(
            lambda ctx, grad: (grad * ctx.saved_tensors[0] * ctx.by, None), setup_context=setup_context
        )
        scaled_sine.register_fake(lambda x, by=2.0, *, shift=0.0: library.empty_like(x))
        x = library.tensor([1.0, 2.0], requires_grad=True)
        results = (
            scaled_sine(x),
            library.ops.tests.scaled_sine(x, by=3.0),
            library.ops.tests.scaled_sine.default(x, shift=1.0),
        )
        return results, [library.autograd.grad(y.sum(), x) for y in results], repr(scaled_sine(x.detach().to("meta")))

    agree(program)


def test_lists_of_tensors_go_in_and_out():
    def program(library):
        needs = []

        def backward(ctx, grads):
            needs.append(list(ctx.needs_input_grad[0]))
            return [grad * 2 for grad in grads], None

        schema = "(Tensor[] parts, int[] sizes) -> Tensor[]"
        op = library.library.custom_op(
            "tests::doubled", lambda parts, sizes: [part * 2 for part in parts], mutates_args=(), schema=schema
        )
        library.library.register_autograd("tests::doubled", backward)
        parts = [library.ones(2, requires_grad=True), library.ones(1)]
        results = op(parts, [2, 1])
        sum(each.sum() for each in results).backward()
        return type(results), results, parts[0].grad, needs

    agree(program)


def test_a_library_defines_overloads_and_kernels():
    def program(library):
        own = library.library.Library("tests_own", "DEF")
        own.define("grow(Tensor x, int[2] steps=[1, 2], *, str how='a,b') -> Tensor")
        own.define("grow.other(Tensor(a!) x, Tensor y) -> ()")
        own.impl("grow", lambda x, steps=(1, 2), *, how="a,b": x * sum(steps) + len(how))
        library.library.impl(own, "grow.other", "CPU")(lambda x, y: x.add_(y).grad)
        grow, x, target = library.ops.tests_own.grow, library.ones(2, requires_grad=True), library.ones(2)
        grow(target, library.ones(2))
        return grow(x), library.autograd.grad(grow(x, [4, 4]).sum(), x), target, sorted(grow.overloads())

    agree(program)


def test_autocast_converts_the_inputs():
    def program(library):
        op = library.library.custom_op("tests::cast", lambda x: x + 1, mutates_args=(), schema="(Tensor x) -> Tensor")
        op.register_autocast("cpu", library.float16)
        with library.autocast("cpu"):
            inside = op(library.ones(1))
        return inside, op(library.ones(1))

    agree(program)


@pytest.mark.parametrize(
    "use",
    [
        lambda op, library: op(library.ones(1, requires_grad=True)).backward(),
        lambda op, library: op(),
        lambda op, library: op(library.ones(1, device="meta")),
        lambda op, library: library.library.define("no_namespace", "(Tensor x) -> Tensor"),
        lambda op, library: library.library.define("tests::malformed", "(Tensor x y) -> Tensor"),
    ],
)
def test_refusals(use):
    def program(library):
        options = {"mutates_args": (), "device_types": "cpu", "schema": "(Tensor x) -> Tensor"}
        use(library.library.custom_op("tests::bare", lambda x: x + 1, **options), library)

    both_refuse(program)


def test_an_op_with_only_a_shape_rule_is_missing():
    evenflow.library.register_fake("extension::nms", lambda boxes: boxes)
    with pytest.raises(AttributeError, match=r"lacks `torch\.ops\.extension`"):
        evenflow.ops.extension.nms(evenflow.ones(1))
