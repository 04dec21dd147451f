"""A report as a table and as a figure. Rich and matplotlib are slow to import, so they wait."""

import io
import math
from pathlib import Path
from typing import Any

import numpy as np

from gymvec_compat.evaluation.summaries import Estimate, Group

_ALL_SCENARIOS = "(all)"
_TITLES = {"total_reward": "Return", "length": "Length (steps)", "success": "Success"}
_WIDEST = 1000
_LONGEST_LABEL = 40
_TALLEST_INCHES = 100


def as_table(groups: list[Group], shortfall: str | None, stopped_by: str | None) -> Any:
    from rich import box, console
    from rich.table import Table
    from rich.text import Text

    compares = len({group.policy for group in groups}) > 1
    has_success = any(group.summary.success for group in groups)
    info_keys = list(dict.fromkeys(key for group in groups for key in group.summary.info))

    table = Table(box=box.ROUNDED)
    for name in ["scenario", *["policy"] * compares]:
        table.add_column(name, overflow="fold")
    for name in ["episodes", "return", "length", *["success"] * has_success, *info_keys]:
        table.add_column(Text(printable(name)), justify="right", overflow="fold")
    for scenario, policy, _, summary in groups:
        if scenario is None and policy == groups[0].policy:
            table.add_section()
        cells = [
            _ALL_SCENARIOS if scenario is None else scenario,
            *[policy] * compares,
            str(summary.episodes),
            _mean(summary.total_reward),
            _mean(summary.length),
            *[_share(summary.success)] * has_success,
            *(_mean(summary.info.get(key)) for key in info_keys),
        ]
        table.add_row(*(Text(printable(cell)) for cell in cells))

    notes = [Text("Means, with 95% confidence intervals.", style="dim")]
    if shortfall:
        notes.append(Text(shortfall, style="bold yellow"))
        if stopped_by:
            notes.append(Text(f"Stopped by {printable(stopped_by)}"))
    return console.Group(table, *notes)


def as_text(table: Any) -> str:
    from rich.console import Console

    text = io.StringIO()
    Console(file=text, width=_WIDEST, color_system=None, force_jupyter=False).print(table)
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


def as_figure(groups: list[Group], shortfall: str | None) -> Any:
    """One panel for each measure, and one line for each scenario and policy."""
    matplotlib = _import_matplotlib()
    has_success = any(group.summary.success for group in groups)
    measures = list(_TITLES)[: 2 + has_success]
    policies = list(dict.fromkeys(group.policy for group in groups))
    scenarios = list(dict.fromkeys(group.scenario for group in groups))
    lines = {scenario: line for line, scenario in enumerate(scenarios)}
    height = min(1.7 + 0.36 * len(groups), _TALLEST_INCHES)

    with matplotlib.rc_context({"text.usetex": False}):
        figure = matplotlib.figure.Figure((1.5 + 3 * len(measures), height), layout="constrained")
        panels = figure.subplots(1, len(measures), sharey=True)
        jitter, band = np.random.default_rng(0), 0.8 / len(policies)
        for scenario, policy, episodes, summary in groups:
            index = policies.index(policy)
            y = lines[scenario] + band * (index - (len(policies) - 1) / 2)
            ys = y + band * jitter.uniform(-0.3, 0.3, len(episodes))
            for panel, measure in zip(panels, measures, strict=True):
                if measure != "success":
                    values = [getattr(each, measure) for each in episodes]
                    alpha = float(np.clip(30 / max(len(values), 1), 0.1, 0.5))
                    panel.plot(values, ys, ".", color=f"C{index}", alpha=alpha, mew=0, ms=7)
                estimate = getattr(summary, measure)
                if estimate is not None and math.isfinite(estimate.mean):
                    panel.plot([estimate.low, estimate.high], [y, y], "|-", color="black", lw=1.2)
                    panel.plot(estimate.mean, y, "o", color=f"C{index}", mec="black", ms=6)

        for panel, measure in zip(panels, measures, strict=True):
            panel.set_xlabel(_TITLES[measure])
            panel.locator_params(axis="x", nbins=5)
            panel.grid(axis="x", alpha=0.3)
            panel.spines[["top", "right"]].set_visible(False)
        if has_success:
            panels[-1].set_xlim(-0.04, 1.04)
            panels[-1].xaxis.set_major_formatter(matplotlib.ticker.PercentFormatter(1))
        labels = [_ALL_SCENARIOS if name is None else _label(name) for name in scenarios]
        panels[0].set_yticks(range(len(scenarios)), labels, parse_math=False)
        panels[0].set_ylim(len(scenarios) - 0.5, -0.5)
        if len(policies) > 1:
            _add_legend(figure, policies)
        figure.suptitle(_caption(groups, shortfall), fontsize="medium")
    return figure


def _add_legend(figure: Any, policies: list[str]) -> None:
    from matplotlib.lines import Line2D

    marks = [
        Line2D([], [], ls="", marker="o", color=f"C{index}", mec="black")
        for index in range(len(policies))
    ]
    # Names are set afterwards, since a legend skips those that start with an underscore.
    legend = figure.legend(
        marks, ["name"] * len(marks), loc="outside lower center", ncols=4, frameon=False
    )
    for text, name in zip(legend.get_texts(), policies, strict=True):
        text.set(text=_label(name), parse_math=False)


def _label(name: str) -> str:
    name, half = printable(name), _LONGEST_LABEL // 2
    return name if len(name) <= _LONGEST_LABEL else f"{name[:half]}…{name[-half:]}"


def _caption(groups: list[Group], shortfall: str | None) -> str:
    episodes = [each for group in groups if group.scenario is not None for each in group.episodes]
    lines = [f"{len(episodes)} episodes, and their means with 95% confidence intervals"]
    if hidden := sum(not math.isfinite(each.total_reward) for each in episodes):
        lines.append(f"Returns that are not finite, and so not drawn: {hidden}")
    return "\n".join([*lines, shortfall] if shortfall else lines)


def image_format(path: Path) -> str:
    name = path.suffix[1:].lower()
    if name not in _import_matplotlib().backend_bases.FigureCanvasBase.get_supported_filetypes():
        raise ValueError(f"{path} does not name an image format. End it with .png, .svg or .pdf.")
    return name


def _import_matplotlib() -> Any:
    try:
        import matplotlib.backend_bases
        import matplotlib.figure
        import matplotlib.ticker
    except ImportError as error:
        raise ImportError(
            "Report.plot needs matplotlib. Run: pip install 'gymvec-compat[plot]'", name=error.name
        ) from error
    return matplotlib


def printable(name: str) -> str:
    """``name`` with its control characters spelled out, so that a terminal does not obey them."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in name)
