"""The defaults of process groups."""

from evenflow.distributed._membership import _DEFAULT_TIMEOUT

default_pg_timeout = _DEFAULT_TIMEOUT
