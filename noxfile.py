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
#: The robot tests of each simulator, by its extra.
_ROBOTS = {"isaaclab": "tests_real/robots/isaaclab", "mjlab": "tests_real/robots/mjlab"}
_CLIENTS = {"tianshou": "tianshou==2.1.0", "lerobot": "lerobot[dataset]==0.7.1"}
_QUICK = ("tests", "--doctest-modules", "gymvec_compat")
_NOT_FULL = ("-m", "not full")


def _pytest(session: nox.Session, *paths: str) -> None:
    quiet = ("-q", "--disable-warnings", "--tb=short", "--show-capture=no")
    session.run("pytest", *quiet, *(session.posargs or paths))


def _keep_what_jax_compiles(session: nox.Session) -> None:
    session.env["JAX_COMPILATION_CACHE_DIR"] = str(Path(session.virtualenv.location, "jax"))


@nox.session
def tests(session: nox.Session) -> None:
    """The quick tests, on the newest Gymnasium, NumPy and torch."""
    session.install("--upgrade", "-e", ".[test]")
    _pytest(session, *_QUICK)


@nox.session
def pretend_gpu(session: nox.Session) -> None:
    """The CUDA tests and the command for a GPU, on a device that the CPU emulates."""
    session.install("-e", ".[test]")
    _pytest(session, "tests/gpu", "--pretend-cuda", "-m", "cuda")


@nox.session(python="3.10")
def oldest(session: nox.Session) -> None:
    """The quick tests, on the oldest versions supported."""
    session.install("-e", ".[test]", "gymnasium==1.2.0", "numpy==1.26.*", "torch==2.7.*")
    session.env["HYPOTHESIS_PROFILE"] = "brief"  # The session `tests` tries four times as many.
    _pytest(session, *_QUICK)


@nox.session(python="3.13")
def lint(session: nox.Session) -> None:
    # With NumPy 2.6's types, mypy spends over ten minutes on Gymnasium's GrayscaleObservation.
    session.install("-e", ".[test]", "ruff==0.17.8", "mypy", "import-linter", "numpy<2.6")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.env["MYPY_CACHE_DIR"] = str(Path(session.virtualenv.location) / "mypy")
    session.run("mypy")
    _pytest(session, "tests_real/types")
    session.run("lint-imports", "--no-cache")


@nox.session(python="3.13")
def docs(session: nox.Session) -> None:
    """Build the manual into build/docs."""
    session.install("-e", ".[test]", "sphinx", "myst-parser", "furo")
    session.run("sphinx-build", "--fail-on-warning", "--quiet", "docs", "build/docs")


@nox.session(python="3.12")
def package(session: nox.Session) -> None:
    """Build the sdist and from it the wheel, and take a lab's project through every command."""
    scratch = Path(session.create_tmp()).resolve()
    session.run("uv", "build", "--quiet", "--clear", "--out-dir", str(scratch / "dist"))
    (wheel,) = scratch.glob("dist/*.whl")
    wanted = (f"{wheel}[isaaclab,rsl-rl,plot]", "pytest", "uv")
    session.install("--exact", "--reinstall-package", "gymvec-compat", *wanted)
    with session.chdir(scratch):
        session.run("gymvec-compat", "demo")
    _pytest(session, "tests_real/lab")


@nox.session(python="3.12")
def isaaclab(session: nox.Session) -> None:
    """Real Isaac Lab 3.0, with a few of its robot tasks."""
    session.install("-e", ".[test,isaaclab,video]")
    docstrings = ("--doctest-modules", "gymvec_compat/wrappers/record_video.py")
    _pytest(session, "tests_real/isaaclab", _ROBOTS["isaaclab"], *docstrings, *_NOT_FULL)


@nox.session(python="3.12")
def physx(session: nox.Session) -> None:
    """Real Isaac Lab 3.0 on PhysX, without Isaac Sim. Not in CI, which has no time left for it."""
    session.install("-e", ".[test,isaaclab]", "isaaclab[ovphysx]")
    _pytest(session, "tests_real/physx")


@nox.session(python="3.11")
def isaaclab2(session: nox.Session) -> None:
    """Isaac Lab 2.3.2 on a faked engine, with only those of its requirements that it imports.

    RSL-RL and Minari are tested here too, at the versions that its pins leave.
    """
    imported = "flatdict h5py hidapi hydra-core matplotlib opencv-python-headless prettytable"
    imported += " scipy tensorboard toml tqdm trimesh warp-lang"
    pins = ("gymnasium==1.2.0", "numpy<2", "torch==2.11.0", "rsl-rl-lib==3.0.1")
    session.install("-e", ".[test,rsl-rl,record]", *pins, *imported.split())
    session.install("--no-deps", "isaaclab==2.3.2")
    beside = ("tests_real/extras", "tests_real/evaluation/test_recording.py")
    # NumPy 1 leaves Minari at 0.5.3. That loses image data, and opens no newer version's dataset.
    newer = "not stored_without_loss and not a_released_dataset"
    _pytest(session, "tests_real/isaaclab2", *beside, "-k", newer)


@nox.session(python="3.12")
def trainers(session: nox.Session) -> None:
    """The five trainers and the examples, on mocks and on real Isaac Lab."""
    session.install("-e", f".[test,isaaclab,plot,{_TRAINERS}]")
    docstrings = ("--doctest-modules", "gymvec_compat/trainers")
    _pytest(session, "tests_real/trainers", "--pretend-cuda", *docstrings)


@nox.session(python="3.12")
def workflows(session: nox.Session) -> None:
    """The train, play and evaluate commands on real Isaac Lab."""
    session.install("-e", f".[test,isaaclab-video,plot,{_TRAINERS}]")
    _pytest(session, "tests_real/workflows", *_NOT_FULL)


@nox.session(python="3.12")
def evaluation(session: nox.Session) -> None:
    """Evaluation and recording, with real Isaac Lab, SB3 and Minari."""
    session.install("-e", ".[test,isaaclab,sb3,torchrl,record,plot]")
    docstrings = ("--doctest-modules", "gymvec_compat/wrappers/record_episodes.py")
    _pytest(session, "tests_real/evaluation", *docstrings)


@nox.session(python="3.12")
def simulators(session: nox.Session) -> None:
    """mjlab with a few robots and its RSL-RL, UniLab, ManiSkill, and a faked EmbodiChain."""
    session.install("-e", ".[test,mjlab,unilab,maniskill,sb3,rsl-rl]")
    session.install("--no-deps", "embodichain==0.3.2")
    _pytest(session, "tests_real/simulators", "tests_real/extras", _ROBOTS["mjlab"], *_NOT_FULL)


@nox.session(python="3.12")
def pools(session: nox.Session) -> None:
    """EnvPool and ALE, and Next-Step sources into SB3."""
    session.install("-e", ".[test,envpool,ale,sb3]")
    _pytest(session, "tests_real/pools")


@nox.session(python="3.12")
def brax(session: nox.Session) -> None:
    """Brax's hopper, and Playground's wrappers and ids."""
    session.install("-e", ".[test,brax,playground,sb3]")
    _keep_what_jax_compiles(session)
    _pytest(session, "tests_real/brax", *_NOT_FULL)


@nox.session(python="3.12")
def playground(session: nox.Session) -> None:
    """Playground's tasks on MJX and on Warp. Not in CI: it is slow."""
    session.install("-e", ".[test,playground,sb3]")
    _keep_what_jax_compiles(session)
    _pytest(session, "tests_real/brax", "-m", "full")


@nox.session(python="3.12")
def genesis(session: nox.Session) -> None:
    """legged_gym's style on Genesis's Go2. Not in CI: its kernels take minutes to compile."""
    session.install("-e", ".[test,genesis,rsl-rl]")
    _pytest(session, "tests_real/genesis")


@nox.session(python="3.12")
@nox.parametrize("simulator", list(_ROBOTS), ids=list(_ROBOTS))
def robots(session: nox.Session, simulator: str) -> None:
    """Every stock robot task against its bare env. CI runs only those not marked ``full``."""
    session.install("-e", f".[test,{simulator}]")
    session.env["OMP_NUM_THREADS"] = "1"  # The oracle forks, which threads would not survive.
    _pytest(session, _ROBOTS[simulator])


@nox.session(python="3.12")
@nox.parametrize("simulator", list(_ROBOTS), ids=list(_ROBOTS))
def sweep(session: nox.Session, simulator: str) -> None:
    """Judge every registered id, and write the manual's table. Not in CI: it is slow."""
    soft_bodies = ["isaaclab[tetrahedralization]"] if simulator == "isaaclab" else []
    session.install("-e", f".[test,{simulator}]", *soft_bodies)
    session.run("python", "-m", "tests_real.sweep", *session.posargs, env={"OMP_NUM_THREADS": "1"})


@nox.session(python="3.12")
@nox.parametrize("client", list(_CLIENTS), ids=list(_CLIENTS))
def clients(session: nox.Session, client: str) -> None:
    """Tianshou's collector and LeRobot's evaluation loop. Not in CI: each has pins of its own."""
    session.install("-e", ".[test]", _CLIENTS[client])
    _pytest(session, f"tests_real/clients/test_{client}.py")


@nox.session(python="3.12")
def extras(session: nox.Session) -> None:
    """Each simulator can be installed with all the other extras. RSL-RL trains without one."""
    scratch = Path(session.create_tmp())
    others = f"{_TRAINERS},video,record,plot,test"
    together = ("isaaclab,maniskill", "mjlab,unilab", "genesis,brax,playground,envpool,ale")
    wanted = [("3.12", f".[{each},{others}]") for each in together]
    wanted += [("3.11", f".[{others}]\nisaaclab[rsl-rl]==2.3.2")]
    wanted += [(python, f".[{others}]") for python in ("3.10", "3.13")]
    # Isaac Lab 2.3.2 pins a flatdict whose build imports pkg_resources.
    (scratch / "build.txt").write_text("setuptools<81")
    for python, requirements in wanted:
        session.log(f"Python {python}: {' '.join(requirements.split())}")
        (scratch / "wanted.txt").write_text(requirements)
        options = ("--python-version", python, "--build-constraints", str(scratch / "build.txt"))
        session.run("uv", "pip", "compile", *options, str(scratch / "wanted.txt"), silent=True)

    # With no simulator to pin it, RSL-RL is at its newest.
    session.install("--upgrade", "-e", ".[test,rsl-rl]")
    _pytest(session, "tests_real/extras")
