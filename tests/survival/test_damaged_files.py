import sys
from pathlib import Path

import pytest
from processes import output_of


@pytest.mark.skipif(sys.platform != "linux", reason="it caps the address space")
def test_a_damaged_checkpoint_is_refused_with_a_reason_or_is_harmless(tmp_path):
    refused, loaded = map(int, output_of(Path(__file__).with_name("damaged_files.py"), tmp_path, 300).split())
    assert refused + loaded == 1800
    assert refused > 1500
