"""Run the study, or report on one that has run."""

import argparse
import json
from pathlib import Path

import torch

from benchmarks.final_observation_study.train import FORMAT_VERSION, train_all


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.final_observation_study", description=__doc__
    )
    commands = parser.add_subparsers(dest="command", required=True)
    train = commands.add_parser("train", help="train, and write the scores as JSON")
    train.add_argument("scores", type=Path)
    train.add_argument("--seeds", type=int, default=32)
    train.add_argument("--share", type=float, default=1.0, help="of the full number of iterations")
    train.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    report = commands.add_parser("report", help="print tables and plot; needs matplotlib and scipy")
    report.add_argument("scores", type=Path)
    report.add_argument("plot", type=Path)
    args = parser.parse_args(argv)

    if args.command == "train":
        if args.seeds < 2 or not args.share > 0:
            parser.error("intervals need --seeds of 2 or more, and --share must be above 0")
        args.scores.parent.mkdir(parents=True, exist_ok=True)
        study = train_all(args.seeds, args.device, args.share)
        args.scores.write_text(json.dumps(study, separators=(",", ":")) + "\n")
        return

    from benchmarks.final_observation_study.report import final_scores, plot

    study = json.loads(args.scores.read_text())
    if study.get("version") != FORMAT_VERSION:
        parser.error(f"{args.scores} is not of version {FORMAT_VERSION}. Write it with 'train'.")
    print(final_scores(study))
    plot(study, args.plot)


if __name__ == "__main__":
    main()
