"""Autograd through views and in-place ops, against PyTorch."""

import pytest
from harness import agree, agree_or_both_refuse, both_refuse, gradients
from hypothesis import given, settings, strategies as st

PROGRAMS = {}


def program(function):
    PROGRAMS[function.__name__] = function
    return function


def leaf(torch, *shape):
    return torch.arange(1, 1 + torch.Size(shape).numel(), dtype=torch.float64).view(shape).div(4).requires_grad_()


@program
def write_through_a_view_of_a_view(torch, x, y):
    base = x * 2
    base.t()[1:, ::2].mul_(y[:2])
    return base


@program
def write_to_a_base_with_live_views(torch, x, y):
    base = x * 2
    views = base[1], base.t(), base.view(-1)[2:7], base.diagonal(), base[0].expand(2, 4), base.unfold(1, 2, 1)
    base.mul_(y)
    return views


@program
def write_through_a_sibling(torch, x, y):
    base = x * 2
    row, column = base[1], base[:, 2]
    row.mul_(y)
    column.add_(y[:3])
    return row, column, base


@program
def plain_base_comes_to_require_grad(torch, x, y):
    base = torch.zeros_like(x)
    early = base[:, 1]
    base[1] = y
    base[2].add_(y * y)
    return base, early


@program
def base_with_gaps(torch, x, y):
    base = x.new_zeros(3, 9)[:, 1::2].detach()
    base[1:].add_(y)
    return base, base[1]


@program
def overlapping_view_of_an_expanded_one(torch, x, y):
    return y.expand(3, 4).as_strided((2, 3), (1, 1)), x[1:].as_strided((2, 2), (3, 1), 5)


@program
def some_pieces_unused(torch, x, y):
    return x.split([1, 2, 1], 1)[1], x.unbind()[2] * y, x.chunk(2)[0]


@program
def metadata_changed_in_place(torch, x, y):
    base = x * 2
    row = base[1]
    base.t_().unsqueeze_(0)
    row.unsqueeze_(1).mul_(y[:, None])
    return base, row


@program
def base_detached_in_place(torch, x, y):
    base = x * 2
    row = base[1]
    return base.detach_(), row


@program
def view_made_without_grad(torch, x, y):
    with torch.no_grad():
        row = x[1]
    return row * 2, x


@program
def leaf_updated_without_grad(torch, x, y):
    row = x[1]
    with torch.no_grad():
        x[1].mul_(3)
    return row * y


@program
def write_through_data_goes_unnoticed(torch, x, y):
    result = x * y
    y.data.add_(1)
    return result


@pytest.mark.parametrize("name", PROGRAMS)
def test_values_and_two_orders_of_gradients(name):
    def run(torch):
        leaves = leaf(torch, 3, 4), leaf(torch, 4)
        results = PROGRAMS[name](torch, *leaves)
        squares = [each * each for each in (results if isinstance(results, tuple) else [results])]
        first = gradients(torch, squares, leaves, create_graph=True)
        return results, [each.detach() for each in first], gradients(torch, first, leaves)

    agree(run, strides=False)


def without_grad(torch, make_view):
    with torch.no_grad():
        return make_view()


def changed_after(result, target):
    target.add_(1)
    return result.sum().backward()


REFUSED = {
    "leaf": lambda torch, x, base: x.add_(1),
    "view of a leaf": lambda torch, x, base: x[0][1:].add_(1),
    "view of a view that is a leaf": lambda torch, x, base: torch.ones(4).view(2, 2).requires_grad_()[0].add_(1),
    "metadata of a leaf": lambda torch, x, base: x.t_(),
    "expanded view": lambda torch, x, base: base[0].expand(2, 4).add_(1),
    "one of several views": lambda torch, x, base: base.unbind()[0].add_(1),
    "view of one of several": lambda torch, x, base: base.chunk(2)[0][0].add_(1),
    "one of several, after its base": lambda torch, x, base: base.split(1)[0] * base.add_(1)[0],
    "view made without grad": lambda torch, x, base: without_grad(torch, lambda: base[0]).add_(1),
    "the same, after its base": lambda torch, x, base: without_grad(torch, lambda: base[0]) * base.add_(1)[0],
    "saved base, changed through a view": lambda torch, x, base: changed_after(base * base, base[0]),
    "saved view, changed through its base": lambda torch, x, base: changed_after(base[0] * base[1], base),
    "saved tensor, changed through detach": lambda torch, x, base: changed_after(base * base, base.detach()),
    "saved tensor, changed as integers": lambda torch, x, base: changed_after(base * base, base.view(torch.int64)),
    "detaching a view": lambda torch, x, base: base[0].detach_(),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_autograd_cannot_follow_is_refused(name):
    def run(torch):
        x = leaf(torch, 3, 4)
        return REFUSED[name](torch, x, x * 2)

    both_refuse(run)


def test_a_view_retains_its_gradient_across_a_write():
    def run(torch):
        base = leaf(torch, 3, 4) * 2
        row = base[1]
        row.retain_grad()
        base.mul_(3)
        (row * row).sum().backward()
        return row.grad

    agree(run)


def first_of(tensor):
    return tensor.reshape(-1)[0].clone()


# Each takes two tensors of the pool, and its result joins the pool. The conditions leave out what PyTorch refuses
# and evenflow follows: zeroing an expanded view, and writing to one of several views of a plain tensor.
STEPS = {
    "select": lambda a, b: a[-1] if a.ndim else a,
    "slice": lambda a, b: a[..., ::2] if a.ndim else a,
    "transpose": lambda a, b: a.transpose(0, -1),
    "reshape": lambda a, b: a.reshape(-1),
    "expand": lambda a, b: a.expand(2, *a.shape),
    "diagonal": lambda a, b: a.diagonal() if a.ndim > 1 else a,
    "chunk": lambda a, b: a.chunk(2)[-1] if a.ndim and a.requires_grad else a,
    "plain copy": lambda a, b: a.detach().clone(),
    "product": lambda a, b: a * first_of(b),
    "add_": lambda a, b: a.add_(first_of(b)),
    "mul_": lambda a, b: a.mul_(first_of(b)),
    "scale_": lambda a, b: a.mul_(0.5),
    "copy_": lambda a, b: a.copy_(first_of(b)),
    "zero_": lambda a, b: a if 0 in a.stride() else a.zero_(),
    "transpose_": lambda a, b: a.transpose_(0, -1),
}
PICK = st.integers(0, 7)


def run_steps(torch, steps):
    leaves = leaf(torch, 3, 4), leaf(torch, 2, 2)
    pool = [leaves[0] * 2, leaves[1].clone()]
    for name, first, second in steps:
        pool.append(STEPS[name](pool[-1 - first % len(pool)], pool[second % len(pool)]))
    results = [each.clone() for each in pool]
    return results, gradients(torch, results, leaves)


def test_random_programs():
    answered = []

    @settings(max_examples=150)
    @given(st.lists(st.tuples(st.sampled_from(list(STEPS)), PICK, PICK), min_size=2, max_size=8))
    def sweep(steps):
        answered.append(agree_or_both_refuse(lambda torch: run_steps(torch, steps), strides=False))

    sweep()
    assert sum(answered) > len(answered) / 2


@pytest.mark.parametrize("written", ["never", "before the view", "before requires_grad_", "after"])
@pytest.mark.parametrize("view", [lambda x: x[1:], lambda x: x.view(1, 3)], ids=["slice", "view"])
def test_a_view_that_is_older_than_its_bases_wish_for_gradients(written, view):
    def program(torch):
        x = torch.ones(3)

        def write_if(moment):
            if moment == written:
                with torch.no_grad():
                    x.add_(1)

        write_if("before the view")
        part = view(x)
        write_if("before requires_grad_")
        x.requires_grad_()
        write_if("after")
        (part * part).sum().backward()
        return x.grad

    agree(program)


def test_an_op_in_place_cannot_take_another_dtype():
    both_refuse(lambda torch: torch.ones(3).cumsum_(0, dtype=torch.float64))
    agree(lambda torch: torch.ones(3).cumsum_(0, dtype=torch.float32))
