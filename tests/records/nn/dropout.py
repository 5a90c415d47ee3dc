"""Masks are not PyTorch's, so these are the cases that have none, and the refusals. test_dropout.py has the rest."""

from harness import Record, args, refused

from records.pointwise.elementary import NO_HALVES


def certain(*shape):
    def samples(make):
        yield from (args(make(*shape), p, training) for p, training in [(0, True), (1, True), (0.5, False)])
        yield refused(make(*shape), 2, True)
        yield args(make(0, *shape[1:]), 0.5, True)
        if make.dtype == "int32":
            yield refused(make(*shape), 0.5, True)

    return samples


RECORDS = [
    Record("dropout", certain(3, 5), NO_HALVES),
    *(Record(f"nn.functional.{name}", certain(3, 5), NO_HALVES) for name in ["dropout", "alpha_dropout"]),
    Record("nn.functional.feature_alpha_dropout", certain(3, 5, 2), NO_HALVES),
    *(Record(f"nn.functional.dropout{n}d", certain(2, 3, *[2] * n), NO_HALVES) for n in (1, 2, 3)),
]
