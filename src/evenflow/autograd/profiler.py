"""The profiler under its older name."""

from __future__ import annotations

from typing import Any

from evenflow import profiler as _profiler
from evenflow.core.namespaces import serve_lazily as _serve_lazily
from evenflow.profiler import record_function as record_function
from evenflow.profiler._events import EventList as EventList


class profile(_profiler.profile):
    """`profiler.profile`, which records nothing unless it is `enabled`."""

    def __init__(
        self, enabled: bool = True, *, use_cuda: bool = False, use_device: str | None = None, **options: Any
    ) -> None:
        if use_cuda or use_device:
            raise NotImplementedError("profile: evenflow measures time on the host only")
        super().__init__(**options)
        self.enabled = enabled

    def start(self) -> None:
        if self.enabled:
            super().start()

    @property
    def function_events(self) -> EventList:
        """The recorded events."""
        return self.events()

    def table(self, *args: Any, **kwargs: Any) -> str:
        """Every event as a row of text."""
        return self.events().table(*args, **kwargs)


_serve_lazily(__name__)
