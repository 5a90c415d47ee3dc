"""The release number."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable
from typing import Any

__version__ = "0.1.0"

PYTORCH_RELEASE = "2.13.0"
# What `torch` says that it is under the redirect. A local version satisfies `torch==2.13.0`.
TORCH_VERSION = f"{PYTORCH_RELEASE}+evenflow.{__version__}"

cuda = hip = None  # the toolkits that a build of PyTorch was compiled with


def _by_release(compare: Callable[[Any, Any], bool]) -> Callable[[str, object], bool]:
    def release(version: object) -> list[int]:
        return [*map(int, re.findall(r"\d+", str(version).partition("+")[0])), 0, 0, 0][:3]

    return lambda version, other: compare(release(version), release(other))


class Version(str):
    """Text that is ordered as a release number, against text such as "2.2" or a tuple such as (2, 2)."""

    __lt__, __le__ = _by_release(operator.lt), _by_release(operator.le)
    __gt__, __ge__ = _by_release(operator.gt), _by_release(operator.ge)
