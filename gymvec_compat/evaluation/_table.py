"""A report as a table."""

import io
import math
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console, Group
from rich.table import Table
from rich.text import Text

from gymvec_compat.evaluation._statistics import Estimate, summarize

if TYPE_CHECKING:
    from gymvec_compat.evaluation._report import Report

ALL_SCENARIOS = "(all)"
_WIDEST = 1000


def printable(name: str) -> str:
    """``name`` with its control characters spelled out, so that a terminal does not obey them."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in name)


def as_table(report: "Report") -> Group:
    rows = [(name, policy, summarize(group, 0.95)) for name, policy, group in report._groups()]
    compares = len(report.policies) > 1
    has_success = any(summary.success for *_, summary in rows)
    info_keys = list(dict.fromkeys(key for *_, summary in rows for key in summary.info))

    table = Table(box=box.ROUNDED)
    for name in ["scenario", *["policy"] * compares]:
        table.add_column(name, overflow="fold")
    for name in ["episodes", "return", "length", *["success"] * has_success, *info_keys]:
        table.add_column(Text(printable(name)), justify="right", overflow="fold")
    for scenario, policy, summary in rows:
        if scenario is None and policy == report.policies[0]:
            table.add_section()
        cells = [
            ALL_SCENARIOS if scenario is None else scenario,
            *[policy] * compares,
            str(summary.episodes),
            _mean(summary.total_reward),
            _mean(summary.length),
            *[_share(summary.success)] * has_success,
            *(_mean(summary.info.get(key)) for key in info_keys),
        ]
        table.add_row(*(Text(printable(cell)) for cell in cells))

    notes = [Text("Means, with 95% confidence intervals.", style="dim")]
    if not report.complete:
        notes.append(Text(report._shortfall(), style="bold yellow"))
        if report.stopped_by:
            notes.append(Text(f"Stopped by {printable(report.stopped_by)}"))
    return Group(table, *notes)


def as_text(report: "Report") -> str:
    text = io.StringIO()
    Console(file=text, width=_WIDEST, color_system=None, force_jupyter=False).print(report)
    return text.getvalue().rstrip()


def _mean(estimate: Estimate | None) -> str:
    if estimate is None or not estimate.count:
        return "-"
    mean, below, above = estimate.mean, estimate.mean - estimate.low, estimate.high - estimate.mean
    if not (math.isfinite(above) and 1e-7 < max(above, below) < 1e7 and abs(mean) < 1e12):
        return f"{mean:.6g}" + (f" ± {above:.2g}" if math.isfinite(above) else "")
    # Two digits of the margin are all that the mean is good for.
    decimals = max(0, 1 - math.floor(math.log10(max(above, below))))
    if math.isclose(above, below, rel_tol=1e-3):
        return f"{mean:.{decimals}f} ± {above:.{decimals}f}"
    return f"{mean:.{decimals}f} ({estimate.low:.{decimals}f} to {estimate.high:.{decimals}f})"


def _share(estimate: Estimate | None) -> str:
    if estimate is None:
        return "-"
    return f"{estimate.mean:.1%} ({100 * estimate.low:.1f} to {100 * estimate.high:.1f})"
