import numpy as np
from harness import FLOATS, Record, args, refused

from records.nn.pooling import adaptive


def max_pool(rank):
    def samples(make):
        yield args(make(2, 3, *[5] * (rank - 1), 35), 3, 2, 1)
        yield args(make(3, *[7] * rank, layout="gapped"), 2, 2, 1, 2, True)
        yield args(make(0, 2, *[6] * rank), 3)
        yield refused(make(1, 2, *[2] * rank), 3)
        yield args(make(1, 2, *[4] * (rank - 1), 2, grad=False), 2, 1, 1, 3)
        if rank == 2:
            yield args(make(2, 9, 5, 6, layout="channels_last"), (3, 2), padding=1)
        if make.dtype in FLOATS:
            values = np.resize([-np.inf, -np.inf, -np.inf, 1, 1, np.nan, np.nan], (1, 1, *[7] * rank))
            yield args(make.of(values), 3, 1, 1)

    return samples


def max_unpool(rank):
    def samples(make):
        indices = make.of(np.broadcast_to(np.arange(2**rank) * 2, (2, 3, 2**rank)).reshape(2, 3, *[2] * rank), "int64")
        yield args(make(2, 3, *[2] * rank), indices, 2)
        yield args(make(2, 3, *[2] * rank), indices, 2, output_size=[5] * rank)
        yield refused(make(2, 3, *[2] * rank), indices, 1)

    return samples


RECORDS = [
    *(Record(f"nn.functional.max_pool{rank}d_with_indices", max_pool(rank), ["float32"]) for rank in (1, 2, 3)),
    *(
        Record(f"nn.functional.adaptive_max_pool{rank}d_with_indices", adaptive(rank), ["float32"])
        for rank in (1, 2, 3)
    ),
    Record("max_pool1d", max_pool(1), FLOATS),
    *(Record(f"max_pool{rank}d", max_pool(rank)) for rank in (2, 3)),
    *(Record(f"nn.functional.adaptive_max_pool{rank}d", adaptive(rank, return_indices=True)) for rank in (1, 2, 3)),
    *(Record(f"nn.functional.max_unpool{rank}d", max_unpool(rank)) for rank in (1, 2, 3)),
]
