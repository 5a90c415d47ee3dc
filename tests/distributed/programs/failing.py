"""Run as 2 ranks. Rank 1 fails in the way that the argument names, while rank 0 is busy."""

import os
import signal
import sys
import time

import evenflow.distributed as dist

way, is_failing = sys.argv[1], os.environ["RANK"] == "1"
if is_failing and way == "early":
    raise LookupError("before joining")
dist.init_process_group()
if not is_failing:
    dist.barrier() if way == "return" else time.sleep(3600)
elif way == "raise":
    print("last words")
    raise LookupError("after joining")
elif way == "kill":
    os.kill(os.getpid(), signal.SIGKILL)
elif way == "exit":
    sys.exit(7)
