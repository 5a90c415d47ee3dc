"""Where a ResNet-50 training step spends its time on a GPU: on the host, and in which launches on the device."""

import argparse
import math
import time
from collections import Counter

import evenflow as torch
from evenflow.bench.models import resnet50
from evenflow.engine.dispatch import plans
from evenflow.runtime import backend_of, usable
from evenflow.runtime.interface import origin_of
from evenflow.runtime.observer import Observer, observing

SHOWN = 15


class Timer(Observer):
    """Puts a marker on either side of each launch."""

    def __init__(self, driver):
        self.driver, self.launches = driver, []

    def launch(self, launch, arguments):
        start, faults = self.driver.mark(), launch(*arguments)
        self.launches.append((described(launch), start, self.driver.mark()))
        return faults


def described(launch):
    kernel, arguments = origin_of(launch)
    if kernel == "chain":
        return " + ".join(described(step) for step, _ in arguments[0])
    if kernel.endswith("contract"):
        sizes = (math.prod(axis.size for axis in index) for index in arguments[0][1:])
        return "product {} x [{}, {}] over {}".format(*sizes)
    return f"{kernel} {list(next(each for each in arguments if type(each) is tuple or type(each) is torch.Size))}"


def profile(device, batch, side):
    model, driver = resnet50(torch).to(device), backend_of(device).driver
    optimizer = torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9)
    images, labels = torch.randn(batch, 3, side, side).to(device), torch.arange(batch).to(device)

    def step():
        """The seconds until it is queued, and until it has run."""
        start = time.perf_counter()
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
        queued = time.perf_counter()
        driver.synchronize()
        return queued - start, time.perf_counter() - start

    queued, done = [step() for _ in range(4)][-1]
    with plans.fast_paths_disabled(), observing(timer := Timer(driver)):
        step()
    times, counts = Counter(), Counter(name for name, *_ in timer.launches)
    for name, start, end in timer.launches:
        times[name] += start.milliseconds_until(end)
    print(f"batch {batch}: queued after {queued * 1e3:.1f} ms, done after {done * 1e3:.1f}; {counts.total()} launches")
    for name, milliseconds in times.most_common(SHOWN):
        print(f"{milliseconds:10.2f} ms {counts[name]:4} x {name}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=["cuda", "opencl"])
    parser.add_argument("--batches", type=int, nargs="+", default=[16, 1])
    parser.add_argument("--side", type=int, default=224, help="of the images")
    arguments = parser.parse_args()
    for batch in arguments.batches:
        profile(usable(arguments.device), batch, arguments.side)


if __name__ == "__main__":
    main()
