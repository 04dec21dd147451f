"""What mypy says of programs that use the package: the manual's examples, and some slips."""

import re

import pytest
from mypy import api

from tests.test_manual import PAGES, ROOT

BLOCK = re.compile(r"^```(py|python|pycon|\{code-block\} python)\n(.*?)^```$", re.S | re.M)
#: Each line, with the error that it must give.
PROGRAM = {
    "from gymvec_compat import make_vec, wrap, wrappers": None,
    "envs = wrap(object(), autoreset_mode='NextStep', approximate=['commands'])": None,
    "envs.unwrapped.native.scene, envs.step_dt + 1": None,
    "make_vec('id', 2, seed=0, wrappers=[wrappers.ClipAction]).unwrapped.native": None,
    "wrap(object(), autoreset_mod='NextStep')": "call-arg",
    "make_vec('id', autoreset_mod='NextStep')": "call-arg",
    "wrap(object(), array_type='jax')": "arg-type",
    "wrap(object(), max_episode_steps='5')": "arg-type",
    "envs.step_td": "attr-defined",
    "envs.step_dt + 's'": "operator",
}


def examples():
    """Each program with its page. Blank lines keep the code on the lines that it has there.

    A page's blocks that run are one program. Each ``code-block`` is a part of an unseen one.
    """
    for page, text in PAGES.items():
        whole = ""
        for block in BLOCK.finditer(text):
            kind, code = block.groups()
            line = text.count("\n", 0, block.start(2))
            if kind == "pycon":
                code = re.sub(r"^(?:>>> |\.\.\. |.*)", "", code, flags=re.M)
            if kind.startswith("{"):
                head = "# mypy: disable-error-code=name-defined\n"
                head += "import gymnasium as gym, gymvec_compat"
                yield page, head + "\n" * (line - 1) + code
            else:
                whole += "\n" * (line - whole.count("\n")) + code
        if whole:
            yield page, whole


@pytest.fixture(scope="module")
def errors(tmp_path_factory):
    """Each error as its page, line and message. One run checks all, as each is slow."""
    programs = [("PROGRAM", "\n".join(PROGRAM)), *examples()]
    folder = tmp_path_factory.mktemp("types") / "manual"
    folder.mkdir()
    (folder / "__init__.py").touch()
    for index, (_, code) in enumerate(programs):
        (folder / f"example_{index}.py").write_text(code, encoding="utf-8")
    paths = (ROOT / "gymvec_compat", folder)
    output, failure, status = api.run(
        [f"--config-file={ROOT / 'pyproject.toml'}", *map(str, paths)]
    )
    assert status == 1, output + failure
    found = re.findall(r"example_(\d+)\.py:(\d+): error: (.*)", output)
    return [(programs[int(index)][0], int(line), message) for index, line, message in found]


def test_the_manuals_examples_pass(errors):
    found = [f"{page}:{line}: {message}" for page, line, message in errors if page in PAGES]
    assert not found, "\n".join(found)


def test_slips_are_caught_and_the_rest_is_accepted(errors):
    found = {
        line: message.rpartition("[")[2] for page, line, message in errors if page == "PROGRAM"
    }
    assert found == {line: f"{code}]" for line, code in enumerate(PROGRAM.values(), 1) if code}
