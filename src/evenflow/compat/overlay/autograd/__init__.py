"""The state of the profiler."""

from evenflow.compat.placeholders import add_placeholders as _add_placeholders
from evenflow.engine.dispatch.interception import STATE as _STATE
from evenflow.profiler._recorder import Recorder as _Recorder

_add_placeholders(__name__, "_disable_profiler")


def _profiler_enabled() -> bool:
    return any(isinstance(mode, _Recorder) for mode in _STATE.modes)
