"""What each process runs under torchrun. It leaves its reports in the folder that it is given."""

import os
import sys
from pathlib import Path

import pytest

from gymvec_compat import Scenario, evaluate
from tests.evaluation.helpers import cartpoles, lean

SEEDED = {"scenarios": [Scenario("a", 0), Scenario("b", 100), Scenario("c", 200)], "replicas": 3}


def main(folder, rank):
    rows = []

    def counting(obs):
        rows.append(len(obs))
        return lean(obs)

    # One row, so that each call of the policy is a step of a counted episode.
    report = evaluate(cartpoles(1), counting, out=folder / "merged.json", **SEEDED)
    report.save(folder / f"seen-by-{rank}.json")
    (folder / f"steps-{rank}").write_text(str(len(rows)))

    evaluate(cartpoles(4), lean, 8, seed=0, out=folder / "unseeded.json")
    evaluate(cartpoles(2 + rank), lean, 1, out=folder / "one.json")
    if rank == 1:
        evaluate(cartpoles(2), lean, 3, share=False, out=folder / "alone.json")

    with pytest.raises(ValueError, match="ranks were given different"):
        evaluate(cartpoles(2), lean, 3 + rank)
    with pytest.raises(FileNotFoundError, match="no folder"):
        evaluate(cartpoles(2), lean, 3, out=folder / "missing" / "report.json")
    with pytest.raises(ZeroDivisionError if rank else RuntimeError):
        evaluate(cartpoles(2), lambda o: lean(o) * (1 / (1 - rank)), 4, out=folder / "failed.json")


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(os.environ["RANK"]))
