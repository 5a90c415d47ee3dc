"""Time each op beside PyTorch's, and list them from the slowest up: `python tools/measure_speed.py [REGEX]`.

It finds cliffs, and is too brief to settle small differences. A time is the best of a few calls, after a first.
"""

import contextlib
import importlib
import json
import statistics
import subprocess
import sys
import time
import warnings

from op_recipes import DEFAULTS, jobs, own_recipes, paths_matching

SECONDS, MOST_CALLS = 0.01, 10
SHORTEST = 50e-6  # seconds; a view or a query takes less in both libraries, and is left out


def best_time(job):
    job()
    times = []
    while sum(times) < SECONDS and len(times) < MOST_CALLS:
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return min(times)


def serve(name):
    """Answer each request on the standard input with a line of times. It is empty if the library refuses."""
    warnings.simplefilter("ignore")
    library = importlib.import_module(name)
    for request in sys.stdin:
        with contextlib.suppress(Exception):
            for job in jobs(library, *json.loads(request)):
                print(best_time(job), end=" ")
        time.sleep(0.01)  # for this library's threads to stop spinning
        print(flush=True)


def ask(server, path, recipe):
    print(json.dumps([path, recipe]), file=server.stdin, flush=True)
    return list(map(float, server.stdout.readline().split()))


def main(pattern=""):
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    ours, theirs = (
        subprocess.Popen([sys.executable, __file__, "--serve", n], **options) for n in ("evenflow", "torch")
    )
    rows = []
    # These change the process, and not only their arguments.
    for path in [each for each in paths_matching(pattern) if not each.startswith(("set_", "Tensor.share_memory"))]:
        for recipe in (own := own_recipes(path)) or DEFAULTS:
            if reference := ask(theirs, path, recipe):
                pairs = enumerate(zip(reference, ask(ours, path, recipe), strict=False))
                rows += [(a / b, path, recipe, passes, b, a) for passes, (a, b) in pairs if max(a, b) > SHORTEST]
                if not own:
                    break
    print("| Op | Arguments | Backward | evenflow, ms | PyTorch, ms | Relative speed |\n" + "|---" * 6 + "|")
    for ratio, path, recipe, passes, got, want in sorted(rows):
        print(f"| {path} | `{recipe}` | {('no', 'yes')[passes]} | {got * 1e3:.2f} | {want * 1e3:.2f} | {ratio:.2f} |")
    ratios = [row[0] for row in rows]
    print(f"\n{len(rows)} cases: geometric mean {statistics.geometric_mean(ratios):.2f},", end=" ")
    print(f"{sum(ratio < 1 for ratio in ratios)} below 1, {sum(ratio < 0.5 for ratio in ratios)} below 0.5")
    for server in (ours, theirs):
        server.communicate()


if __name__ == "__main__":
    serve(sys.argv[2]) if sys.argv[1:2] == ["--serve"] else main(*sys.argv[1:])
