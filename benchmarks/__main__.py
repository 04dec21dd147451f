"""Print each ratio beside its target, and draw them all if asked."""

import argparse
import importlib
from pathlib import Path

from benchmarks.measure import Result, settle_allocator

_SUITES = ("layer", "isaaclab", "trainers", "evaluation", "simulators")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="+", choices=_SUITES)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--plot", type=Path, help="write a picture of the ratios to this file")
    arguments = parser.parse_args()
    settle_allocator()
    results = []
    for suite in arguments.suites:
        for result in importlib.import_module(f"benchmarks.{suite}").run(arguments.device):
            results.append(result)
            value = f"{result.value:,.{_digits(result)}f} {result.unit}"
            print(f"| {result.work} | {value} | {_target(result)} |", flush=True)
    if arguments.plot:
        _plot([result for result in results if result.at_least or result.at_most], arguments.plot)


def _digits(result: Result) -> int:
    return 0 if result.unit in ("µs", "operations") or result.value > 200 else 1


def _target(result: Result) -> str:
    if result.meets_target is None:
        return ""
    bound = (
        f"at most {result.at_most:g}"
        if result.at_least is None
        else f"at least {result.at_least:g}"
    )
    return f"{bound}: {'met' if result.meets_target else '**missed**'}"


def _plot(results: list[Result], path: Path) -> None:
    from matplotlib.figure import Figure

    shares = [result for result in results if result.unit == "% of bare"]
    figure = Figure(figsize=(9, 1.2 + 0.4 * len(shares)), layout="constrained")
    axes = figure.subplots()
    colours = ["#2a7f62" if result.meets_target else "#c98a1b" for result in shares]
    bars = axes.barh([r.work for r in shares], [r.value for r in shares], color=colours)
    axes.bar_label(bars, fmt="%.1f", label_type="center", color="white")
    axes.scatter(
        [r.at_least for r in shares], range(len(shares)), 300, "black", "|", label="target"
    )
    axes.set(xlabel="Throughput, % of the bare env's", xlim=(0, 105))
    axes.invert_yaxis()
    figure.legend(loc="outside lower left", frameon=False)
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    main()
