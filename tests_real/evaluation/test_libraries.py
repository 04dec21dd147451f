"""Against Stable-Baselines3 and matplotlib."""

import dataclasses
import itertools

import gymnasium as gym
import numpy as np
import pytest
from matplotlib.axes import Axes
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from gymvec_compat import Report, Scenario, UnsupportedError, evaluate, wrap
from gymvec_compat.evaluation import from_sb3
from tests.evaluation.helpers import outcomes, play_alone, push, sync_cartpoles
from tests.evaluation.test_groups import report_of
from tests.evaluation.test_report import VERSION_1


@pytest.mark.parametrize("normalized", [False, True])
def test_an_sb3_model_acts_as_on_its_own_env(normalized):
    env = DummyVecEnv([lambda: gym.make("Pendulum-v1")])
    env = VecNormalize(env) if normalized else env
    model = PPO("MlpPolicy", env, n_steps=64, n_epochs=1, seed=0, device="cpu").learn(64)

    def alone(obs):
        return model.predict(env.normalize_obs(obs) if normalized else obs, deterministic=True)[0]

    single = gym.make("Pendulum-v1", max_episode_steps=20)
    expected = [play_alone(single, alone, seed=seed)[0] for seed in range(3)]
    envs = wrap(gym.make_vec("Pendulum-v1", 2))
    policies = {"model": model, "sampled": from_sb3(model, deterministic=False)}
    report = evaluate(envs, policies, scenarios=[Scenario("a", 0)], replicas=3, max_steps=20)
    returns = [outcome[0] for outcome in outcomes(report)]
    assert returns[:3] == pytest.approx(expected, rel=1e-6)
    assert returns[3:] != pytest.approx(expected, rel=1e-6)


def test_a_loaded_model_that_has_lost_its_normaliser_is_refused(tmp_path):
    plain = DummyVecEnv([lambda: gym.make("CartPole-v1")])
    for name, env in {"plain": plain, "scaled": VecNormalize(plain)}.items():
        PPO("MlpPolicy", env, n_steps=64, n_epochs=1, device="cpu").learn(64).save(tmp_path / name)
    assert evaluate(sync_cartpoles(2), PPO.load(tmp_path / "plain"), 2).complete
    model = PPO.load(tmp_path / "scaled")
    with pytest.raises(UnsupportedError, match="normalize=that"):
        evaluate(sync_cartpoles(2), model, 2)
    for normalize in (env, False):
        assert evaluate(sync_cartpoles(2), from_sb3(model, normalize=normalize), 2).complete


def test_a_plot_shows_every_episode_and_keeps_names_as_text(tmp_path):
    names = [r"$\nosuch$", "_a $1 or $2"]
    report = evaluate(
        sync_cartpoles(2),
        dict.fromkeys(names, push),
        scenarios=[Scenario(name, seed) for seed, name in enumerate(names)],
        replicas=3,
        success=lambda end: end.length > 40,
    )
    figure = report.plot(tmp_path / "plot.PNG")
    assert (tmp_path / "plot.PNG").read_bytes().startswith(b"\x89PNG")
    labels = [f"{scenario}: {policy}" for scenario in [*names, "(all)"] for policy in names]
    assert [text.get_text() for text in figure.axes[0].get_yticklabels()] == labels
    dots = [line.get_xdata() for line in figure.axes[0].lines if line.get_marker() == "."]
    assert sorted(np.concatenate(dots[:4])) == sorted(e.total_reward for e in report.episodes)
    with pytest.raises(ValueError, match=r"\.png"):
        report.plot(tmp_path / "plot.json")


def test_twelve_groups_are_named_apart_and_within_the_figure():
    names = [f"skrl/cartpole/2026-01-01_12-00-{n:02}_ppo_torch/checkpoints" for n in range(12)]
    figure = report_of(**{name: {1: 1, 2: 2, 3: 6} for name in names}).plot()
    figure.draw_without_rendering()
    labels = figure.axes[0].get_yticklabels()
    assert [text.get_text().replace("\n", "") for text in labels] == names
    boxes = [each.get_window_extent() for each in (*labels, *figure.texts)]
    assert all(box.x0 >= 0 and box.x1 <= figure.bbox.x1 for box in boxes)
    assert not any(one.overlaps(other) for one, other in itertools.combinations(boxes, 2))
    dots = [list(line.get_xdata()) for line in figure.axes[0].lines if line.get_marker() == "."]
    assert dots == [[1, 2, 6]] * 12


def test_a_plot_tells_what_it_lacks(tmp_path):
    report = Report.load(VERSION_1)
    title = report.plot(tmp_path / "plot.svg").get_suptitle()
    assert "Incomplete: 3 of 4" in title
    assert "not drawn: 1" in title
    assert "0 of 4" in dataclasses.replace(report, episodes=[]).plot().get_suptitle()


def test_a_plot_that_fails_to_draw_leaves_the_old_file(tmp_path, monkeypatch):
    report, path = Report.load(VERSION_1), tmp_path / "plot.svg"
    report.plot(path)
    before = path.read_bytes()

    def draw(axes, renderer, draw=Axes.draw):
        draw(axes, renderer)
        drawn.append(axes)
        if drawn.count(axes) > 1:
            raise RuntimeError("No font.")

    drawn = []  # The first round only lays the figure out.
    monkeypatch.setattr(Axes, "draw", draw)
    with pytest.raises(RuntimeError, match="No font"):
        report.plot(path)
    assert path.read_bytes() == before
    assert [*tmp_path.iterdir()] == [path]
