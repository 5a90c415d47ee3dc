"""Signal processing."""

from evenflow.signal import windows as windows
