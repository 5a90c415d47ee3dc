"""Annotations for TorchScript."""

from typing import Any as Any, Dict as Dict, List as List, Optional as Optional, Tuple as Tuple  # noqa: UP035

BroadcastingList1 = BroadcastingList2 = BroadcastingList3 = list
