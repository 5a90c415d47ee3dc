"""Run as 2 ranks, on a pretended machine of 64 cores. Each may use 4: the same ones, or 4 of its own."""

import os
import sys
from pathlib import Path

rank = int(os.environ.get("PMI_RANK") or os.environ["OMPI_COMM_WORLD_RANK"])
first = 4 * rank * (sys.argv[1] == "apart")
os.sched_getaffinity, os.cpu_count = lambda pid: set(range(first, first + 4)), lambda: 64
read_text = Path.read_text
Path.read_text = lambda path, **options: "" if path.name == "mountinfo" else read_text(path, **options)  # no quota

import evenflow as torch  # noqa: E402

before = torch.get_num_threads()
torch.distributed.init_process_group()
print(before, torch.get_num_threads())
