"""Run the CUDA tests on a GPU, then measure the layer's cost and its waits there."""

import argparse
import collections
import sys
import traceback
from contextlib import nullcontext
from unittest import SkipTest

import torch

from tests.gpu.cases import all_cases
from tests.gpu.cost import costs
from tests.gpu.pretend import pretend_cuda


def run_cases(cases, device):
    outcomes = collections.Counter(passed=0, failed=0, skipped=0)
    for name, case in cases.items():
        try:
            case(device)
            outcomes["passed"] += 1
        except SkipTest as reason:
            print(f"SKIPPED {name}: {reason}")
            outcomes["skipped"] += 1
        except Exception:
            print(f"FAILED {name}\n{traceback.format_exc()}")
            outcomes["failed"] += 1
    print(", ".join(f"{count} {outcome}" for outcome, count in outcomes.items()), flush=True)
    return outcomes["failed"]


def print_costs(device, rows, rounds):
    print(f"\n| Mock, {rows:,} rows | Mode | Bare step | x bare | Waits, bare | Waits, converted |")
    print("|---" * 6 + "|")
    for task, mode, seconds, ratio, bare, ours in costs(device, rows, rounds):
        print(
            f"| {task} | {mode} | {1e6 * seconds:,.0f} us | {ratio:.2f} | {bare} | {ours} |",
            flush=True,
        )


def main(argv=None):
    parser = argparse.ArgumentParser(prog="python -m tests.gpu", description=__doc__)
    parser.add_argument("--rows", type=int, default=4096)
    parser.add_argument("--rounds", type=int, default=20, help="of as many timed steps each")
    parser.add_argument("--only", default="", help="run the tests whose names contain this")
    parser.add_argument("--pretend", action="store_true", help="emulate a GPU on the CPU")
    arguments = parser.parse_args(argv)
    cases = {name: case for name, case in all_cases().items() if arguments.only in name}
    if not cases:
        parser.error(f"no test's name contains {arguments.only!r}")
    if min(arguments.rows, arguments.rounds) < 1:
        parser.error("--rows and --rounds must be at least 1")
    if not __debug__:
        parser.error("the tests are assertions, so leave out -O")

    with pretend_cuda() if arguments.pretend else nullcontext():
        if not torch.cuda.is_available():
            sys.exit(f"Nothing was run: torch {torch.__version__} sees no CUDA device.")
        device = f"cuda:{torch.cuda.device_count() - 1}"
        print(f"torch {torch.__version__} on {device}, {torch.cuda.get_device_name(device)}")
        failed = run_cases(cases, device)
        torch.cuda.set_device(device)  # The clock waits for the current device.
        print_costs(device, arguments.rows, arguments.rounds)
    if arguments.pretend:
        print("\nThis was emulation on a CPU. The times say nothing about a GPU.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
