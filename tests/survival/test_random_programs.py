"""A short run of `random_programs.py`. For a long one, on any device, from the repository's root:

PYTHONPATH=tests python tests/survival/random_programs.py --seconds 600 --seed 1 --device cpu
"""

import os
from pathlib import Path

from processes import output_of

HERE = Path(__file__).parent


def test_random_programs_agree_with_pytorch(device):
    count = {"numpy": 150, "cpu": 20}.get(device, 5)  # but for numpy, most lines compile a kernel
    paths = os.pathsep.join([str(HERE.parent), *filter(None, [os.environ.get("PYTHONPATH")])])
    options = ["--device", device, "--batch", count]
    output = output_of(HERE / "random_programs.py", *options, env=os.environ | {"PYTHONPATH": paths})
    assert output.startswith(f"{count} programs agree")
