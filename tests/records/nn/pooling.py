from harness import DTYPES, Record, args, refused

WIDE = ["bool", "int32", "int64", "float32", "float64"]


def avg_pool(rank):
    def samples(make):
        yield args(make(2, 3, *[8] * rank), 2)
        yield args(make(3, *[7] * rank, layout="gapped"), 3, 2, 1, count_include_pad=False)
        yield args(make(1, 2, *[6] * rank), 3, 2, 1, ceil_mode=True)
        yield args(make(0, 2, *[6] * rank), 3)
        yield refused(make(1, 2, *[6] * rank), 3, 2, 2)
        if rank == 2:
            yield args(make(2, 9, 5, 6, layout="channels_last"), (3, 2), 1, divisor_override=5)

    return samples


def adaptive(rank, **options):
    def samples(make):
        for size in (1, 2, 4, 9):
            yield args(make(2, 3, *[6] * rank), size, **options)
        yield args(make(3, *[5] * rank, layout="gapped"), 3, **options)

    return samples


def lp_pool(rank):
    def samples(make):
        yield args(make(2, 3, *[5] * rank, low=1), 2, 3, 2)
        yield args(make(3, *[5] * rank, low=1), 1.5, 2)
        yield from (args(make(3, *[5] * rank), order, 2, ceil_mode=True) for order in (float("inf"), -float("inf")))

    return samples


RECORDS = [
    *(Record(f"nn.functional.avg_pool{rank}d", avg_pool(rank), DTYPES if rank < 3 else WIDE) for rank in (1, 2, 3)),
    *(Record(f"nn.functional.adaptive_avg_pool{rank}d", adaptive(rank), widen_halves=True) for rank in (1, 2, 3)),
    *(Record(f"nn.functional.lp_pool{rank}d", lp_pool(rank), ["float32", "float64"]) for rank in (1, 2, 3)),
]
