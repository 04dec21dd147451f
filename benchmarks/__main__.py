"""Print each suite's results as the rows of a Markdown table."""

import argparse
import importlib

from benchmarks.measure import settle_allocator

_SUITES = (
    *("train", "dispatch", "mjlab", "playground", "holding", "trainers"),
    *("physics", "rows", "evaluation", "others"),
)
_DIGITS = {"x": 2, "%": 1, "M": 1}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="+", choices=_SUITES)
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    settle_allocator()
    for suite in arguments.suites:
        for result in importlib.import_module(f"benchmarks.{suite}").run(arguments.device):
            value = f"{result.value:,.{_DIGITS.get(result.unit[0], 0)}f} {result.unit}"
            print(f"| {result.work} | {value} | {result.detail} |", flush=True)


if __name__ == "__main__":
    main()
