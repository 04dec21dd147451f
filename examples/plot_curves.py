"""Plot the learning curves that the examples wrote. Needs matplotlib."""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the examples' --output")
    parser.add_argument("image", type=Path)
    args = parser.parse_args(argv)
    curves = {path.stem: path.read_text().splitlines()[1:] for path in args.folder.glob("*.csv")}
    if not any(curves.values()):
        parser.error(f"{args.folder} has no curve. Run an example until some episodes have ended.")

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for name, lines in sorted(curves.items()):
        if lines:
            transitions, returns = np.loadtxt(lines, delimiter=",", ndmin=2).T
            axes.plot(transitions / 1000, returns, label=f"{name}: {returns[-1]:.2f}")
    axes.set(xlabel="Transitions (thousands)", ylabel="Mean return of the latest episodes")
    axes.grid(alpha=0.3)
    for text in axes.legend(title="At the end").get_texts():
        text.set_parse_math(False)
    figure.savefig(args.image, dpi=110)


if __name__ == "__main__":
    main()
