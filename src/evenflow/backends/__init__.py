"""PyTorch's switches for vendor libraries, such as `backends.cudnn.benchmark`.

evenflow uses none of those libraries, so a switch keeps its value and changes nothing, as in PyTorch on a CPU.
"""

from evenflow.backends import cpu as cpu, cuda as cuda, cudnn as cudnn, mkldnn as mkldnn, mps as mps
from evenflow.core.namespaces import serve_lazily as _serve_lazily

fp32_precision = "none"

_serve_lazily(__name__)
