"""A report as tables. Rich is slow to import, so that waits."""

import io
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

from gymvec_compat.evaluation.summaries import (
    DEFAULT_POLICY,
    DEFAULT_SCENARIO,
    Estimate,
    Sample,
    Summary,
)

_WIDEST = 1000
#: A heading, and a cell for each row.
_Column: TypeAlias = tuple[str, list[str]]


@dataclass
class Row:
    """What a table or a figure shows of one policy or group in one scenario."""

    #: ``None`` stands for all scenarios together.
    scenario: str | None
    name: str
    sample: Sample
    summary: Summary
    #: The group that a policy is in.
    group: str | None = None
    #: The interquartile mean of a group's returns.
    iqm: Estimate | None = None
    #: Its return less that of the first policy or group.
    difference: Estimate | None = None
    is_paired: bool = True


def labels_of(rows: list[Row]) -> dict[str, list[str]]:
    """The columns that tell ``rows`` apart, without those that hold only a default name."""
    scenarios = ["(all)" if row.scenario is None else row.scenario for row in rows]
    names = ["  " * bool(row.group) + row.name for row in rows]
    columns = {"scenario": scenarios} if set(scenarios) != {DEFAULT_SCENARIO} else {}
    if set(names) != {DEFAULT_POLICY}:
        columns["group" if rows[0].iqm else "policy"] = names
    return columns


def caption_of(rows: list[Row]) -> list[str]:
    unit, pair = ("runs", "seed") if rows[0].iqm else ("episodes", "episode")
    counts = [len(row.sample) for row in rows]
    each = f"{counts[0]} {unit} each" if len(set(counts)) == 1 else unit
    lines = [f"Means over {each}, with 95% confidence intervals."]
    if rows[0].iqm:
        lines.append("IQM: the interquartile mean of the runs' returns.")
    if any(row.difference for row in rows):
        unpaired = "" if all(row.is_paired for row in rows) else " (* unpaired)"
        lines.append(f"Difference: in return, from the first row, paired by {pair}{unpaired}.")
    return lines


def as_tables(rows: list[Row], width: int) -> Iterator[Any]:
    """Columns that do not fit beside the names go on in another table, so no number is folded."""
    from rich.text import Text

    labels, numbers = list(labels_of(rows).items()), _numbers(rows)
    while numbers:
        count = len(numbers)
        while count > 1 and _width(labels + numbers[:count]) > width:
            count -= 1
        yield _table(rows, labels, numbers[:count])
        numbers = numbers[count:]
    yield Text("\n".join(caption_of(rows)), style="dim")


def _numbers(rows: list[Row]) -> list[_Column]:
    means, counts = [row.summary for row in rows], [str(len(row.sample)) for row in rows]
    columns = [
        ("return", [_mean(each.total_reward) for each in means]),
        ("IQM", [_mean(row.iqm) for row in rows]),
        ("difference", [_mean(row.difference) + "*" * (not row.is_paired) for row in rows]),
        ("length", [_mean(each.length) for each in means]),
        ("success", [_share(each.success) for each in means]),
    ]
    if len(set(counts)) > 1:  # Otherwise the caption has it, which leaves room for long names.
        columns.insert(0, ("runs" if rows[0].iqm else "episodes", counts))
    for key in dict.fromkeys(key for each in means for key in each.info):
        columns.append((key, [_mean(each.info.get(key)) for each in means]))
    return [(name, cells) for name, cells in columns if set(cells) != {"-"}]


def _width(columns: list[_Column]) -> int:
    return 1 + sum(3 + max(map(len, [name, *cells])) for name, cells in columns)


def _table(rows: list[Row], labels: list[_Column], numbers: list[_Column]) -> Any:
    from rich import box
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.ROUNDED)
    for name, _ in labels:
        table.add_column(name, overflow="fold")
    for name, _ in numbers:
        table.add_column(Text(printable(name)), justify="right", no_wrap=True)
    for index, row in enumerate(rows):
        if row.scenario is None and rows[index - 1].scenario is not None:
            table.add_section()
        if row.group and (not index or row.group != rows[index - 1].group):
            table.add_row(*[""] * (len(labels) - 1), Text(printable(row.group), style="bold"))
        table.add_row(*(Text(printable(cells[index])) for _, cells in labels + numbers))
    return table


def as_text(renderable: Any) -> str:
    from rich.console import Console

    text = io.StringIO()
    Console(file=text, width=_WIDEST, color_system=None, force_jupyter=False).print(renderable)
    return text.getvalue().rstrip()


def _mean(estimate: Estimate | None) -> str:
    if estimate is None or not estimate.count:
        return "-"
    mean, below, above = estimate.mean, estimate.mean - estimate.low, estimate.high - estimate.mean
    if not (1e-7 < max(above, below) < 1e7 and abs(mean) < 1e12):
        return f"{mean:.6g}" + (f" ± {above:.2g}" if math.isfinite(above) else "")
    # Two digits of the margin are all that the mean is good for.
    decimals = max(0, 1 - math.floor(math.log10(max(above, below))))
    if math.isclose(above, below, rel_tol=1e-3):
        return f"{mean:.{decimals}f} ± {above:.{decimals}f}"
    return f"{mean:.{decimals}f} ({estimate.low:.{decimals}f} to {estimate.high:.{decimals}f})"


def _share(estimate: Estimate | None) -> str:
    if estimate is None:
        return "-"
    if math.isnan(estimate.low):
        return f"{estimate.mean:.1%}"
    return f"{estimate.mean:.1%} ({100 * estimate.low:.1f} to {100 * estimate.high:.1f})"


def printable(name: str) -> str:
    """``name`` with its control characters spelled out, so that a terminal does not obey them."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in name)
