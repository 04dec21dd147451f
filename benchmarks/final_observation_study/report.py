"""Tables and a plot of the study's scores, with 95% intervals over seeds."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

_COLOURS = ("#999999", "#D55E00", "#0072B2", "#000000")
_MEASURES = {
    "At the end": lambda scores: scores[..., -1],
    "Averaged over training": lambda scores: scores.mean(-1),
}


def interval(samples: Any) -> tuple[Any, Any]:
    """The mean over the first axis, and the half-width of Student's 95% interval."""
    return samples.mean(0), stats.t.ppf(0.975, len(samples) - 1) * stats.sem(samples)


def tables(study: dict[str, Any]) -> str:
    """The last target's score, and each other's difference from it, seed by seed, in Markdown."""
    *others, reference = study["targets"]
    header = ["Task", "Algorithm", "Limit", reference.capitalize(), *map(str.capitalize, others)]
    lines = []
    for title, measure in _MEASURES.items():
        lines += [f"### {title}", "", _row(header), _row(["---"] * len(header))]
        for result in study["results"]:
            for limit, scores in zip(study["time_limits"], np.array(result["scores"]), strict=True):
                *values, best = measure(scores)
                cells = ["{:.3f} ± {:.3f}".format(*interval(best))]
                cells += [_difference(*interval(each - best)) for each in values]
                lines.append(_row([result["task"], result["algorithm"], str(limit), *cells]))
        lines.append("")
    return "\n".join(lines)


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


def _row(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"
