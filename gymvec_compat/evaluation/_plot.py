"""A report as a figure."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gymvec_compat.evaluation._statistics import summarize
from gymvec_compat.evaluation._table import ALL_SCENARIOS, printable

try:
    from matplotlib import rc_context
    from matplotlib.backend_bases import FigureCanvasBase
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D
    from matplotlib.ticker import PercentFormatter
except ImportError as error:
    raise ImportError(
        "Report.plot needs matplotlib. Run: pip install 'gymvec-compat[plot]'", name=error.name
    ) from error

if TYPE_CHECKING:
    from gymvec_compat.evaluation._report import Report

_TITLES = {"total_reward": "Return", "length": "Length (steps)", "success": "Success"}
_LONGEST_LABEL = 40
_TALLEST_INCHES = 100


def image_format(path: Path) -> str:
    name, known = path.suffix[1:].lower(), FigureCanvasBase.get_supported_filetypes()
    if name not in known:
        raise ValueError(f"{path} does not name an image format. End it with .png, .svg or .pdf.")
    return name


def draw(report: "Report") -> Any:
    """One panel for each measure, and one line for each scenario and policy."""
    has_success = any(each.success is not None for each in report.episodes)
    measures = list(_TITLES)[: 2 + has_success]
    groups, policies = list(report._groups()), report.policies
    scenarios = list(dict.fromkeys(scenario for scenario, _, _ in groups))
    lines = {scenario: line for line, scenario in enumerate(scenarios)}
    height = min(1.7 + 0.36 * len(groups), _TALLEST_INCHES)

    with rc_context({"text.usetex": False}):
        figure = Figure(figsize=(1.5 + 3 * len(measures), height), layout="constrained")
        panels = figure.subplots(1, len(measures), sharey=True)
        jitter, band = np.random.default_rng(0), 0.8 / len(policies)
        for scenario, policy, episodes in groups:
            index, summary = policies.index(policy), summarize(episodes, 0.95)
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
            panels[-1].xaxis.set_major_formatter(PercentFormatter(1))
        labels = [ALL_SCENARIOS if name is None else _label(name) for name in scenarios]
        panels[0].set_yticks(range(len(scenarios)), labels, parse_math=False)
        panels[0].set_ylim(len(scenarios) - 0.5, -0.5)
        if len(policies) > 1:
            _add_legend(figure, policies)
        figure.suptitle(_caption(report), fontsize="medium")
    return figure


def _add_legend(figure: Any, policies: tuple[str, ...]) -> None:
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


def _caption(report: "Report") -> str:
    lines = [f"{len(report.episodes)} episodes, and their means with 95% confidence intervals"]
    if hidden := sum(not math.isfinite(each.total_reward) for each in report.episodes):
        lines.append(f"Returns that are not finite, and so not drawn: {hidden}")
    return "\n".join(lines + [report._shortfall()] * (not report.complete))
