"""A report as a figure: a panel for each measure, and a named line for each policy or group."""

import math
import textwrap
from pathlib import Path
from typing import Any

import numpy as np

from gymvec_compat.evaluation.display import Row, caption_of, labels_of, printable
from gymvec_compat.evaluation.summaries import Estimate, values_of

_TITLES = {
    "total_reward": "Return",
    "difference": "Difference in return",
    "length": "Length (steps)",
    "success": "Success",
}
_LABEL_LETTERS = 50
_TALLEST_INCHES = 100


def as_figure(rows: list[Row], task: Any, warnings: list[str]) -> Any:
    matplotlib = _import_matplotlib()
    means = [vars(row.summary) | {"difference": row.difference} for row in rows]
    measures = [name for name in _TITLES if any(each[name] for each in means)]
    names, labels = list(dict.fromkeys(row.name for row in rows)), _labels(rows)
    label_lines = [line for label in labels for line in label.splitlines()]
    width = max(8, 0.6 + 0.085 * max(map(len, label_lines), default=0) + 2.6 * len(measures))
    line_height = 0.25 + 0.17 * max(label.count("\n") + 1 for label in labels)
    height = min(2 + line_height * len(rows), _TALLEST_INCHES)

    with matplotlib.rc_context({"text.usetex": False}):
        figure = matplotlib.figure.Figure((width, height), layout="constrained")
        panels = dict(zip(measures, figure.subplots(1, len(measures), sharey=True), strict=True))
        for measure, panel in panels.items():
            for y, row in enumerate(rows):
                colour = f"C{names.index(row.name)}"
                if measure != "difference" and (measure != "success" or row.iqm):
                    _draw_values(panel, y, values_of(row.sample, measure), colour)
                _draw_estimate(panel, y, means[y][measure], "o", colour)
                if measure == "total_reward":
                    _draw_estimate(panel, y + 0.28, row.iqm, "d", "white")
                if y and len(names) > 1 and row.scenario != rows[y - 1].scenario:
                    panel.axhline(y - 0.5, color="0.7", lw=0.8)
            panel.set_xlabel(_TITLES[measure])
            panel.locator_params(axis="x", nbins=4)
            panel.grid(alpha=0.25)
            panel.spines[["top", "right"]].set_visible(False)
        if "difference" in panels:
            panels["difference"].axvline(0, color="0.4", lw=0.8, zorder=1)
        if "success" in panels:
            panels["success"].set_xlim(-0.04, 1.04)
            panels["success"].xaxis.set_major_formatter(matplotlib.ticker.PercentFormatter(1))
        panels["total_reward"].set_yticks(range(len(rows)), labels, parse_math=False)
        panels["total_reward"].set_ylim(len(rows) - 0.5, -0.5)
        title = [printable(str(task))] * bool(task) + _caption(rows) + warnings[:1]
        figure.suptitle("\n".join(title), fontsize="medium", parse_math=False)
    return figure


def _draw_values(panel: Any, y: int, values: list[float], colour: str) -> None:
    ys = y + np.random.default_rng(y).uniform(-0.18, 0.18, len(values))
    alpha = float(np.clip(30 / max(len(values), 1), 0.1, 0.6))
    panel.plot(values, ys, ".", color=colour, alpha=alpha, mew=0, ms=8)


def _draw_estimate(panel: Any, y: float, mean: Estimate | None, marker: str, colour: str) -> None:
    if mean is not None and math.isfinite(mean.mean):
        panel.plot([mean.low, mean.high], [y, y], "|-", color="black", lw=1.2)
        panel.plot(mean.mean, y, marker, color=colour, mec="black", ms=6)


def _labels(rows: list[Row]) -> list[str]:
    """A long name is wrapped. With a part left out, two names could look alike."""
    columns = labels_of(rows).values()
    names = [": ".join(printable(each[index]) for each in columns) for index in range(len(rows))]
    marks = ["" if row.is_paired else " *" for row in rows]
    return [textwrap.fill(n + mark, _LABEL_LETTERS) for n, mark in zip(names, marks, strict=True)]


def _caption(rows: list[Row]) -> list[str]:
    means, *others = caption_of(rows)
    marks = "Dots are runs, and diamonds IQMs." if rows[0].iqm else "Dots are episodes."
    returns = [each.total_reward for row in rows if row.scenario for each in row.sample]
    if hidden := sum(not math.isfinite(each) for each in returns):
        others.append(f"Returns that are not finite, and so not drawn: {hidden}")
    return [f"{means} {marks}", *others]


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
        message = "Report.plot needs matplotlib. Run: pip install 'gymvec-compat[plot]'"
        raise ModuleNotFoundError(message, name=error.name) from error
    return matplotlib
