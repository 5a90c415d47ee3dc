from harness import Record, args

from records.shape.views import on_edges

CONVERSIONS = ["tolist", "item", "__bool__", "__int__", "__float__", "__index__"]


def searches(make):
    return [args(make.of([[1, 0], [1, 1]]), item) for item in (1, 7, 0.0, make.of([7, 0]), "1", make(3))]


RECORDS = [
    *(Record(f"Tensor.{name}", on_edges()) for name in CONVERSIONS),
    Record("is_nonzero", on_edges()),
    Record("Tensor.__contains__", searches),
]
