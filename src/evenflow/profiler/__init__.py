"""The time, shapes and memory of each op that a block of code calls."""

from evenflow.core.namespaces import adopt_exports as _adopt_exports, serve_lazily as _serve_lazily
from evenflow.profiler._profile import (
    ProfilerAction as ProfilerAction,
    ProfilerActivity as ProfilerActivity,
    profile as profile,
    schedule as schedule,
    supported_activities as supported_activities,
    tensorboard_trace_handler as tensorboard_trace_handler,
)
from evenflow.profiler._recorder import record_function as record_function

_adopt_exports(__name__)
_serve_lazily(__name__)
