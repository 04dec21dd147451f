"""Two real processes on gloo, over the loopback interface."""

import os
import subprocess
import sys
from pathlib import Path

from gymvec_compat import Report, evaluate
from tests.evaluation.helpers import cartpoles, lean, outcomes
from tests_real.evaluation.rank import SEEDED


def test_ranks_share_the_work_and_report_what_one_process_does(tmp_path):
    launch = "-m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node 2"
    subprocess.run(
        [sys.executable, *launch.split(), "-m", "tests_real.evaluation.rank", tmp_path],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
        check=True,
        timeout=240,
    )

    alone = evaluate(cartpoles(4), lean, **SEEDED)
    for name in ("merged", "seen-by-0", "seen-by-1"):
        assert Report.load(tmp_path / f"{name}.json") == alone
    steps = [int((tmp_path / f"steps-{rank}").read_text()) for rank in (0, 1)]
    assert steps == [sum(each.length for each in alone.episodes[rank::2]) for rank in (0, 1)]

    unseeded = outcomes(Report.load(tmp_path / "unseeded.json"))
    assert unseeded[0::2] != unseeded[1::2]
    assert len(Report.load(tmp_path / "one.json").episodes) == 1
    assert len(Report.load(tmp_path / "alone.json").episodes) == 3
    failed = Report.load(tmp_path / "failed.json")
    assert [each.replica for each in failed.episodes] == [0, 2]
    assert failed.stopped_by.startswith("ZeroDivisionError")
