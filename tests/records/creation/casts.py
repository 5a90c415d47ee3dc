from harness import TAIL, Attribute, Record, args, refused

CASTS = ["bool", "byte", "char", "short", "int", "long", "half", "bfloat16", "float", "double", "cfloat", "cdouble"]


def types(make):
    kinds = [Attribute("float64"), Attribute("IntTensor"), Attribute("Tensor"), "torch.LongTensor"]
    return [args(make(3)), *(args(make(3), kind) for kind in kinds), refused(make(3), "Long")]


RECORDS = [
    *(Record(f"Tensor.{name}", lambda make: [args(make(*s, low=0)) for s in [(0, 3), (TAIL,)]]) for name in CASTS),
    Record(
        "Tensor.chalf", lambda make: [args(make(3))], observe=lambda result: (result.dtype, result.cfloat()), slack=1000
    ),
    Record("Tensor.type", types),
    Record("Tensor.type_as", lambda make: [args(make(3), make(dtype=dtype)) for dtype in ("int64", "float32")]),
]
