"""`dim_order` and `as_strided_scatter` on unusual strides, against PyTorch."""

import functools
import random

from harness import agree, agree_or_both_refuse, noting


def test_dim_order_of_any_strides():
    def program(shape, strides, check, torch):
        formats = check if isinstance(check, bool) else [getattr(torch, name) for name in check]
        return torch.empty_strided(shape, strides).dim_order(ambiguity_check=formats)

    rng, answered = random.Random(0), 0
    for _ in range(300):
        shape = rng.choices([1, 2, 3], k=rng.randint(0, 4))
        strides = rng.choices([0, 1, 1, 2, 3, 6], k=len(shape))
        for check in (False, True, [], ["contiguous_format"], ["contiguous_format", "channels_last"]):
            with noting(shape, strides, check):
                answered += agree_or_both_refuse(functools.partial(program, shape, strides, check))
    assert 300 < answered < 1500


def test_as_strided_scatter_counts_from_the_start_of_the_storage():
    def program(torch):
        x, values = torch.arange(6.0).view(2, 3), torch.ones(2)
        return [each.as_strided_scatter(values, (2,), (1,), at) for each in (x[1], x.t()) for at in (None, 4)], x

    agree(program)
