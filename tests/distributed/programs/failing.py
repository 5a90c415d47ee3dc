"""Run as 2 ranks. Rank 1 fails in the way that the argument names, while rank 0 is busy."""

import os
import signal
import sys
import time
from datetime import timedelta

import evenflow.distributed as dist

way, is_failing = sys.argv[1], os.environ["RANK"] == "1"
if is_failing and way == "early":
    raise LookupError("before joining")
if way == "absent again":
    dist.init_process_group()
    dist.destroy_process_group()
if way == "never" or (is_failing and way.startswith("absent")):
    sys.exit(0)
if is_failing and way == "late":
    time.sleep(3600)
dist.init_process_group(timeout=timedelta(seconds=1 if way == "late" else 30))
if not is_failing:
    dist.barrier() if way == "return" else time.sleep(3600)
elif way == "raise":
    print("last words")
    raise LookupError("after joining")
elif way == "kill":
    os.kill(os.getpid(), signal.SIGKILL)
elif way == "exit":
    sys.exit(7)
