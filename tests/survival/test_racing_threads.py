"""A short run of `racing_threads.py`, in a process of its own so that a crash fails only this test."""

from pathlib import Path

from processes import output_of


def test_threads_do_what_the_manual_allows():
    assert output_of(Path(__file__).with_name("racing_threads.py")).split()[-1] == "save"
