"""The named tuples that ops with several results return."""

from evenflow.core.namespaces import adopt_exports as _adopt_exports
from evenflow.operators.pointwise.float_parts import Frexp as _Frexp
from evenflow.operators.reductions.counting import Histogram as _Histogram
from evenflow.operators.reductions.extremes import Bounds as _Bounds, Selection as _Selection

max = min = cummax = cummin = kthvalue = median = mode = nanmedian = sort = topk = _Selection
aminmax = _Bounds
frexp = _Frexp
histogram = _Histogram

_adopt_exports(__name__)
