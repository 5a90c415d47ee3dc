"""Draw the README's chart: `evenflow bench serving --json | python tools/draw_chart.py > docs/serving.svg`."""

import json
import sys
from collections.abc import Iterator
from html import escape
from typing import Any

COLOURS = {"evenflow": "#1f6feb", "PyTorch": "#8c959f", "ONNX Runtime": "#d4a72c", "OpenVINO": "#8250df"}
WIDTH, LABELS, LONGEST, BAR, GAP, TOP = 760, 250, 380, 14, 12, 34


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y + BAR - 3:.0f}" text-anchor="{anchor}">{escape(words)}</text>'


def bars(case: dict[str, Any], top: int) -> Iterator[str]:
    """One line for each library, whose length is its share of the slowest one's time."""
    timings = {"evenflow": case["evenflow"], "PyTorch": case["pytorch"], **case["engines"]}
    slowest = max(timing["best"] for timing in timings.values())
    for number, (name, timing) in enumerate(timings.items()):
        y, length = top + number * BAR, LONGEST * timing["best"] / slowest
        title = "" if number else text(LABELS - 8, y, f"{case['name']}, {case['shape']}", "end")
        bar = f'<rect x="{LABELS}" y="{y}" width="{length:.0f}" height="{BAR - 2}" fill="{COLOURS[name]}"/>'
        yield title + bar + text(LABELS + length + 6, y, f"{timing['best'] * 1e3:.3g} {name}")


def main() -> None:
    report, top = json.load(sys.stdin), TOP
    lines = [text(LABELS, 6, f"Milliseconds for one call, on {report['processor']}. Shorter is better.")]
    for case in report["cases"]:
        lines += (own := list(bars(case, top)))
        top += len(own) * BAR + GAP
    print(f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{top}" style="font: 12px sans-serif">')
    print('<rect width="100%" height="100%" fill="white"/>', *lines, "</svg>", sep="\n")


if __name__ == "__main__":
    main()
