"""The checks, each in an environment with what it needs. ``.ci/run`` runs them all."""

import os
from pathlib import Path

import nox

nox.options.default_venv_backend = "uv"
nox.options.reuse_existing_virtualenvs = True
nox.options.error_on_missing_interpreters = True
nox.options.envdir = os.environ.get("GYMVEC_COMPAT_ENVS", ".nox")
nox.options.sessions = ["tests"]

_TRAINERS = "sb3,skrl,torchrl,rsl-rl,rl-games"


def _pytest(session: nox.Session, *paths: str) -> None:
    quiet = ("-q", "--disable-warnings", "--tb=short", "--show-capture=no")
    session.run("pytest", *quiet, *(session.posargs or paths))


@nox.session
def tests(session: nox.Session) -> None:
    """The quick tests, on the newest Gymnasium, NumPy and torch."""
    session.install("--upgrade", "-e", ".[test]")
    _pytest(session, "tests")


@nox.session(python="3.10")
def oldest(session: nox.Session) -> None:
    """The quick tests, on the oldest versions supported."""
    session.install("-e", ".[test]", "gymnasium==1.2.0", "numpy==1.26.*", "torch==2.3.*")
    _pytest(session, "tests")


@nox.session(python="3.13")
def lint(session: nox.Session) -> None:
    session.install("-e", ".[test]", "ruff==0.17.8", "mypy", "import-linter")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy", "--cache-dir", str(Path(session.virtualenv.location) / "mypy"))
    session.run("lint-imports", "--no-cache")


@nox.session(python="3.13")
def docs(session: nox.Session) -> None:
    """Build the manual into build/docs."""
    session.install("-e", ".[test]", "sphinx", "myst-parser", "furo")
    session.run("sphinx-build", "--fail-on-warning", "--quiet", "docs", "build/docs")


@nox.session(python="3.12")
def package(session: nox.Session) -> None:
    """Build the sdist and from it the wheel, and run both demos away from the checkout."""
    scratch = Path(session.create_tmp()).resolve()
    session.run("uv", "build", "--quiet", "--clear", "--out-dir", str(scratch / "dist"))
    (wheel,) = scratch.glob("dist/*.whl")
    session.chdir(scratch)
    session.install("--exact", "--reinstall-package", "gymvec-compat", f"{wheel}[isaaclab]")
    session.run("gymvec-compat", "demo")
    session.run("gymvec-compat", "demo", "Isaac-Cartpole-Direct", silent=True)


@nox.session(python="3.12")
def isaaclab(session: nox.Session) -> None:
    """Real Isaac Lab 3.0."""
    session.install("-e", ".[test,isaaclab,video]")
    _pytest(session, "tests_real/isaaclab")


@nox.session(python="3.11")
def isaaclab2(session: nox.Session) -> None:
    """Isaac Lab 2.3.2 on a faked engine, with only those of its requirements that it imports."""
    imported = "flatdict h5py hidapi hydra-core matplotlib opencv-python-headless prettytable"
    imported += " scipy toml tqdm trimesh warp-lang"
    pins = ("gymnasium==1.2.0", "numpy<2", "torch==2.11.0")
    session.install("-e", ".[test]", *pins, *imported.split())
    session.install("--no-deps", "isaaclab==2.3.2")
    _pytest(session, "tests_real/isaaclab2")


@nox.session(python="3.12")
def trainers(session: nox.Session) -> None:
    """The five trainers and the examples, on mocks and on real Isaac Lab."""
    session.install("-e", f".[test,isaaclab,plot,{_TRAINERS}]")
    _pytest(session, "tests_real/trainers")


@nox.session(python="3.12")
def evaluation(session: nox.Session) -> None:
    """Evaluation and recording, with real Isaac Lab, SB3 and Minari."""
    session.install("-e", ".[test,isaaclab,sb3,record,plot]")
    _pytest(session, "tests_real/evaluation")


@nox.session(python="3.12")
def simulators(session: nox.Session) -> None:
    """mjlab, UniLab, ManiSkill, and EmbodiChain on a faked engine."""
    session.install("-e", ".[test,mjlab,unilab,maniskill,sb3]")
    session.install("--no-deps", "embodichain==0.3.2")
    _pytest(session, "tests_real/simulators")
