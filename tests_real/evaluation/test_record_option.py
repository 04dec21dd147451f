"""``evaluate --record``, and the manual's way from its dataset into TorchRL."""

import re

import minari
import numpy as np
import pytest

from gymvec_compat import Report
from gymvec_compat.cli import main
from gymvec_compat.tasks import CARTPOLE_ID
from tests.test_manual import PAGES
from tests.two_ranks import pretend_to_be_rank

DATASET = "cartpole/ppo-v0"


@pytest.fixture(autouse=True)
def _users_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(more="", dataset=DATASET):
    line = f"--policy random --episodes 5 --num-envs 2 --seed 0 --out r.json --record {dataset}"
    return main(["evaluate", CARTPOLE_ID, "--obs-group", "policy", *line.split(), *more.split()])


def test_the_dataset_holds_the_reports_episodes_policy_after_policy():
    assert run("--policy tests.evaluation.helpers:lean --max-steps 30") == 0
    report, dataset = Report.load("r.json"), minari.load_dataset(DATASET)
    assert dataset.storage.metadata["policies"] == list(report.policies)
    recorded = [(len(each), each.rewards.sum()) for each in dataset]
    expected = [(each.length, each.total_reward) for each in report.episodes]
    assert len(recorded) == 10
    for part in (slice(5), slice(5, 10)):
        assert sorted(recorded[part]) == sorted(expected[part])


def test_a_failed_try_leaves_the_name_free_and_a_dataset_is_never_replaced(capsys, monkeypatch):
    assert run(dataset="no!id") == 2
    assert run("--success-when any") == 2
    assert run() == 0
    assert run() == 2
    assert "exists already" in capsys.readouterr().err
    assert len(minari.load_dataset(DATASET)) == 5
    pretend_to_be_rank(1, monkeypatch)
    assert run(dataset="other-v0") == 2
    assert "without torchrun" in capsys.readouterr().err


def test_the_manuals_way_into_torchrl(tmp_path):
    assert run() == 0
    (code,) = re.findall(r"^```py\n(.*?)^```$", PAGES["docs/evaluation.md"], re.S | re.M)
    exec(code, names := {})
    steps, episodes = names["buffer"][:], list(minari.load_dataset(DATASET))
    for key, part in (("observation", slice(-1)), (("next", "observation"), slice(1, None))):
        assert np.array_equal(steps[key], np.concatenate([e.observations[part] for e in episodes]))
    assert steps["next", "terminated"].sum() == sum(each.terminations[-1] for each in episodes)
