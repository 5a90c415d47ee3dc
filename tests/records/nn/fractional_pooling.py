from harness import Record, args


def fractional(rank):
    def samples(make):
        def given(batch):
            return {"_random_samples": make(batch, 3, rank, low=0, high=0.99, grad=False)}

        yield args(make(2, 3, *[9] * (rank - 1), 20), 2, 5, **given(2))
        yield args(make(3, *[11] * rank, layout="gapped"), (3, 1, 2)[:rank], None, (0.6,) * rank, True, **given(1))
        for size in (1, 3, 4, None):
            yield args(make(1, 3, *[4] * rank), 2, size, **given(1)).refused_if(size is None or size + rank > 5)

    return samples


RECORDS = [
    Record(f"nn.functional.fractional_max_pool{rank}d{form}", fractional(rank), ["float32", "float64"])
    for rank in (2, 3)
    for form in ("", "_with_indices")
]
