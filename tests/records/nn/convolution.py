from harness import FLOATS, Record, all_refused, args, refused

NUMBERS = ["int16", "int64", "float16", "bfloat16", "float32", "float64"]
SMALL = {"low": -2, "high": 2}


def conv(rank):
    def samples(make):
        def case(channels, weight, size, batch=(2,), layout="contiguous", **options):
            image = make(*batch, channels, *[size + dim for dim in range(rank)], layout=layout, **SMALL)
            return args(image, make(*weight[:2], *weight[2:] * rank, **SMALL), make(weight[0], **SMALL), **options)

        yield case(3, (7, 3, 3), 7, padding=1)
        yield case(4, (6, 2, 3), 6, stride=2, padding=2, groups=2)
        yield case(3, (2, 3, 1), 5, stride=2, batch=())
        yield case(3, (2, 3, 2), 4, padding="same")
        yield case(3, (2, 3, 2), 4, batch=(0,))
        yield from all_refused([case(3, (2, 4, 2), 4), case(3, (2, 3, 9), 4)])
        if make.dtype in ("float32", "float64"):
            yield case(4, (4, 1, 3), 9, padding=1, groups=4)
            yield case(2, (3, 2, 3), 9, stride=2, dilation=2, layout="gapped")
            yield case(2, (3, 2, 2), 8, stride=3, padding=1)
            yield case(2, (3, 2, 3), 9, stride=3, dilation=2, padding=3)
        if rank == 2 and make.dtype == "float32":
            yield case(9, (17, 9, 3), 8, padding=1, layout="channels_last")

    return samples


def conv_transpose(rank):
    def samples(make):
        def case(weight, size, batch=(2,), **options):
            image, bias = make(*batch, weight[0], *[size] * rank, **SMALL), make(weight[1] * options.get("groups", 1))
            return args(image, make(*weight[:2], *weight[2:] * rank, **SMALL), bias, **options)

        yield case((3, 2, 3), 4)
        yield case((4, 3, 4), 3, stride=2, padding=1, groups=2)
        yield case((3, 2, 2), 3, stride=3, output_padding=2, batch=())
        yield case((3, 2, 3), 3, stride=2, dilation=2, padding=2, output_padding=1)
        yield from all_refused([case((3, 2, 3), 3, stride=2, output_padding=2)])

    return samples


def time_major(make):
    yield from (args(make(7, 2, 3), make(3, 3, 4), make(4), pad) for pad in (0, 2))
    yield refused(make(7, 2, 3), make(3, 2, 4), make(4))


def pairs(make):
    yield from (args(1, "size", "{}"), args((1, 2), "size", "{}"))
    yield from all_refused([args((1, 2, 3), "size", "{}")], AssertionError)


RECORDS = [
    Record("conv_tbc", time_major, ["float32", "float64"], slack=30),
    Record("nn.functional.assert_int_or_pair", pairs, ["int64"]),
    *(Record(f"conv{rank}d", conv(rank), NUMBERS, slack=30) for rank in (1, 2, 3)),
    *(
        Record(f"conv_transpose{rank}d", conv_transpose(rank), ["int64", *FLOATS], slack=30, widen_halves=True)
        for rank in (1, 2, 3)
    ),
]
