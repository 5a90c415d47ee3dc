import math

from harness import FLOATS, Record, args, refused


def attention(make):
    def small(*shape, **options):
        return make(*shape, low=-2, high=2, **options)

    def inputs(*batch, queries=5, keys=11):
        return small(*batch, queries, 8), small(*batch, keys, 8), small(*batch, keys, 8)

    yield args(*inputs(2), is_causal=True)
    if make.dtype not in ("float32", "float64"):
        return
    yield args(*inputs(3), small(5, 11), scale=0.7)
    yield args(*inputs(2, 3), make(2, 1, 1, 11, dtype="bool"))
    yield args(*inputs(2, 3), small(5, 11, grad=False), is_causal=True)
    yield args(*inputs(2, queries=150, keys=140), is_causal=True)
    yield args(*inputs(2, queries=130, keys=200), is_causal=True)
    yield args(small(2, 4, 5, 8), *inputs(2, 2)[1:], enable_gqa=True)
    for mask in (small(2, 6, 5, 11, grad=False), small(6, 1, 11), make(2, 1, 5, 11, dtype="bool")):
        yield args(small(2, 6, 5, 8, layout="reversed"), *inputs(2, 3)[1:], mask, enable_gqa=True)
    yield args(small(4, 130, 8), *inputs(1, keys=140)[1:], is_causal=True, enable_gqa=True)
    yield args(small(4, 5, 8), small(2, 11, 8), small(1, 11, 8), enable_gqa=True)
    yield args(small(3, 5, 8, layout="reversed"), small(11, 8, layout="gapped"), small(2, 1, 11, 3))
    yield args(*inputs(queries=2, keys=2), make.of([[False, False], [True, False]], "bool"))
    yield args(*inputs(queries=2, keys=2), make.of([[-math.inf, -math.inf], [0.5, -math.inf]]))
    yield args(*inputs(2), dropout_p=1.0)
    yield from (args(*inputs(0)), args(*inputs(2, keys=0)), args(*inputs(2, queries=0)))
    yield from (refused(*inputs(), mask) for mask in (small(2, 5, 11), make(5, 11, dtype="int64")))
    yield refused(*inputs(), small(5, 11), is_causal=True)
    yield refused(small(2, 4, 5, 8), *inputs(2, 3)[1:], enable_gqa=True)
    yield refused(small(5, 7), *inputs()[1:])


RECORDS = [Record("nn.functional.scaled_dot_product_attention", attention, ["int64", *FLOATS], slack=4)]
