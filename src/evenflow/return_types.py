"""The named tuples that ops with several results return."""

from evenflow.core.namespaces import adopt_exports as _adopt_exports, lacks as _lacks
from evenflow.operators.pointwise.float_parts import Frexp as _Frexp
from evenflow.operators.reductions.counting import Histogram as _Histogram, JointHistogram as _JointHistogram
from evenflow.operators.reductions.extremes import Bounds as _Bounds, Selection as _Selection

max = min = cummax = cummin = kthvalue = median = mode = nanmedian = sort = topk = _Selection
aminmax = _Bounds
frexp = _Frexp
histogram = _Histogram
histogramdd = _JointHistogram

_adopt_exports(__name__)


def _of_factorizations() -> dict[str, type]:
    from evenflow.operators.linalg.factorizations.results import BY_NAME  # defining them takes milliseconds

    return BY_NAME


def __getattr__(name: str) -> type:
    if name[0] == "_" or name not in _of_factorizations():
        raise AttributeError(_lacks(f"{__name__}.{name}"))
    return _of_factorizations()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *_of_factorizations()})
