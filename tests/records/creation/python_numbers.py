from harness import Record, args, refused

from records.shape.views import EMPTY, MATRIX, on_edges

CONVERSIONS = ["item", "__bool__", "__int__", "__float__", "__complex__", "__index__"]


def searches(make):
    table = make.of([[1, 0], [1, 1]])
    yield from (args(table, item) for item in (1, 7, 0.0, make.of([7, 0])))
    yield from (refused(table, "1"), refused(table, make(3)))


ONE_ELEMENT = on_edges(refused=[EMPTY, MATRIX])
RECORDS = [
    Record("Tensor.tolist", on_edges()),
    *(Record(f"Tensor.{name}", ONE_ELEMENT) for name in CONVERSIONS),
    Record("is_nonzero", ONE_ELEMENT),
    Record("Tensor.__contains__", searches),
]
