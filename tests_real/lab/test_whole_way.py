"""A lab's way from a new project to a figure, with the installed wheel, outside the checkout.

Isaac Lab's own generator makes the project. The robot is the stand-in cart-pole.
"""

import hashlib
import json
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch

TASK = "MyLab-Balance-Cartpole"
COMMAND = Path(sys.executable).with_name("gymvec-compat")
STOCK = f"--rl_library rsl_rl --task {TASK} --num_envs 4 --device cpu agent.device=cpu"
TRAIN = f"train {STOCK} --max_iterations 2 env.actions.joint_effort.scale=50.0"
#: Isaac Lab's wheel lacks these settings for git and an editor, which its generator copies.
NOT_IN_THE_WHEEL = (
    *(".gitattributes", ".gitignore", ".pre-commit-config.yaml"),
    *(".vscode/tasks.json", ".vscode/tools/launch.template.json"),
)
#: A start takes ten seconds, so these share a process. ``evaluate`` has to find the task by itself.
UP_TO_PLAY = f"""
import glob, os
import gymvec_compat
from gymvec_compat.cli import main
from gymvec_compat.tasks.stand_ins import stand_in_asset_root

def run(line):
    assert main(line.split()) == 0, line

assert "site-packages" in gymvec_compat.__file__
# The folder is named by a hash of its files, so the wheel has all that the checkout has.
assert str(stand_in_asset_root()) == os.environ["ISAACSIM_ASSET_ROOT"]
run("list mylab")
run("check {TASK} --stand-ins --device cpu --num-envs 4 --mode SameStep --rule oracle --steps 8")
for seed in (1, 2):
    run(f"{TRAIN} --seed {{seed}}")
first = min(glob.glob("logs/rsl_rl/*/*/model_1.pt"))
run(f"{TRAIN} --seed 1 --run_name resumed --checkpoint {{first}}")
os.environ["CTRL_C_AT_STEP"] = "3"
run(f"play {STOCK} --checkpoint {{first}}")
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Installed, and the current folder."""
    template = Path("tools", "template")
    tools = shutil.copytree(
        Path(find_spec("isaaclab").origin).parent / template, tmp_path / template
    )
    (tools / "templates/external/.vscode/tools").mkdir(parents=True, exist_ok=True)
    for name in NOT_IN_THE_WHEEL:
        (tools / "templates/external" / name).touch()
    monkeypatch.syspath_prepend(tools)
    from generator import generate

    workflows = [{"name": "manager-based", "type": "single-agent"}]
    libraries = [{"name": "rsl_rl", "algorithms": ["ppo"]}]
    place = {"external": True, "path": str(tmp_path), "name": "my_lab"}
    generate(place | {"workflows": workflows, "rl_libraries": libraries})
    monkeypatch.chdir(tmp_path / "my_lab")

    task = Path("src/my_lab/tasks/balance/config/cartpole")
    shutil.copy(Path(__file__).with_name("own_code.py"), task)
    text = (task / "__init__.py").read_text()
    text = text.replace('"isaaclab.envs:ManagerBasedRLEnv"', 'f"{__name__}.own_code:OwnEnv"')
    (task / "__init__.py").write_text(text.replace("env_cfg:BalanceEnvCfg", "own_code:OwnCfg"))

    monkeypatch.setenv("PYTHONPATH", str(site := tmp_path / "installed"))
    output_of(sys.executable, *f"-m uv pip install --no-deps --no-config --target {site} .".split())


def output_of(*command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


@pytest.mark.usefixtures("project")
def test_from_a_new_project_to_a_figure():
    output = output_of(sys.executable, "-c", UP_TO_PLAY)
    assert f"{TASK}  isaaclab\n" in output
    assert re.search(r"oracle +│ passed", output)
    first, second, resumed = sorted(Path("logs/rsl_rl").glob("*/*"))
    assert torch.load(resumed / "model_2.pt")["iter"] == 2
    assert (first / "exported" / "policy.pt").exists()

    checkpoints = [first / "model_1.pt", second / "model_1.pt"]
    options = "--device cpu --episodes 4 --success is_success --out r.json --plot r.png"
    output = output_of(COMMAND, "evaluate", TASK, "--checkpoint", *checkpoints, *options.split())
    assert "Means over 2 runs each" in output
    assert Path("r.png").read_bytes().startswith(b"\x89PNG")
    report = json.loads(Path("r.json").read_text())
    names, about = [f"{each.parent.name}/{each.name}" for each in checkpoints], report["provenance"]
    assert report["groups"] == {"rsl_rl": dict(zip(names, (1, 2), strict=True))}
    assert {(each["length"], each["success"]) for each in report["episodes"]} == {(6, True)}
    assert (about["task"], about["stand_in_robot"]) == (TASK, True)
    assert about["changed_settings"] == {"env.actions.joint_effort.scale": 50}
    assert about["packages"]["my_lab"] == "0.1.0"
    digest = hashlib.sha256(checkpoints[0].read_bytes()).hexdigest()
    assert about["checkpoints"][names[0]]["sha256"] == digest
