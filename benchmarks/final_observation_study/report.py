"""Tables and a plot of the study's scores, with 95% intervals over seeds."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

_COLOURS = ("#999999", "#D55E00", "#0072B2", "#000000")


def interval(samples: Any) -> tuple[Any, Any]:
    """The mean over the first axis, and the half-width of Student's 95% interval."""
    return samples.mean(0), stats.t.ppf(0.975, len(samples) - 1) * stats.sem(samples)


def comparison(reference: Any, others: Any) -> list[str]:
    """The reference's score, and each other's difference from it, seed by seed."""
    cells = ["{:.3f} ± {:.3f}".format(*interval(reference))]
    return cells + [_difference(*interval(each - reference)) for each in others]


def table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def final_scores(study: dict[str, Any]) -> str:
    *others, reference = study["targets"]
    header = ["Task", "Algorithm", "Limit", reference.capitalize(), *map(str.capitalize, others)]
    rows = []
    for result in study["results"]:
        for limit, scores in zip(study["time_limits"], np.array(result["scores"]), strict=True):
            *values, best = scores[..., -1]
            rows.append(
                [result["task"], result["algorithm"], str(limit), *comparison(best, values)]
            )
    return table(header, rows)


def plot(study: dict[str, Any], path: Path) -> None:
    limits, results = study["time_limits"], study["results"]
    figure = Figure(figsize=(12, 8), layout="constrained")
    panels = iter(figure.subplots(len(results) // 2, 2 * len(limits)).flat)
    for result in results:
        thousands = np.array(result["transitions"]) / 1000
        for limit, scores in zip(limits, np.array(result["scores"]), strict=True):
            axes = next(panels)
            for target, curves, colour in zip(study["targets"], scores, _COLOURS, strict=True):
                mean, half = interval(curves)
                style = "--" if target == study["targets"][-1] else "-"
                axes.plot(thousands, mean, style, color=colour, label=target)
                axes.fill_between(
                    thousands, mean - half, mean + half, color=colour, alpha=0.2, lw=0
                )
            axes.set_title(f"{result['task']}, {result['algorithm']}, limit {limit}", fontsize=10)
    figure.supxlabel("Transitions (thousands)")
    figure.supylabel("Mean reward for a step, without a time limit")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=4)
    figure.savefig(path, dpi=100)


def _difference(mean: float, half: float) -> str:
    text = f"{mean:+.3f} ± {half:.3f}"
    return f"**{text}**" if abs(mean) > half else text
