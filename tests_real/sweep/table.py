"""The sweep's data, and the files that are written from it."""

import json
import re
from collections import Counter
from pathlib import Path

from gymvec_compat.tasks.stand_ins.served import SERVED_LIST
from tests.helpers import MODES
from tests_real.sweep.expectations import expected

ROOT = Path(__file__).parents[2]
DATA = ROOT / "docs" / "data" / "tasks.jsonl"
TABLES = ROOT / "docs" / "simulators" / "tasks.txt"
SOUND = ("exact", "approximate", "refused")
NEWTON_PRESET, REPLICATED = "Newton preset", "replicated physics"
#: The changes to a config that a command line can make, or do without, and how.
_OVERRIDES = {
    NEWTON_PRESET: " physics=newton_mjwarp",
    REPLICATED: " env.scene.replicate_physics=true",
    **dict.fromkeys(("small terrain", "small reset buffer", "time limit added"), ""),
}
_MODE_NAMES = ("Same-Step", "Next-Step", "Disabled")


def load():
    lines = DATA.read_text(encoding="utf-8").splitlines() if DATA.exists() else []
    return {entry["id"]: entry for entry in map(json.loads, lines)}


def save(entries):
    lines = "".join(f"{json.dumps(entries[name])}\n" for name in sorted(entries))
    for path, text in {DATA: lines, **generated(entries)}.items():
        draft = path.with_suffix(".draft")
        draft.write_text(text, encoding="utf-8")
        draft.replace(path)


def generated(entries):
    """The text of each file that follows from the data."""
    ordered = [entries[name] for name in sorted(entries)]
    return {TABLES: _tables(ordered), SERVED_LIST: _served(ordered)}


def faults(entry):
    """What the package got wrong on a task, or what kept a task that runs from being judged."""
    if "crashed" in entry:
        return [f"crashed: {entry['crashed']}"]
    modes = entry.get("modes", {}).items()
    return [f"{m}: {v['verdict']}: {v['why']}" for m, v in modes if v["verdict"] not in SOUND]


def cells(entry):
    if "crashed" in entry:
        return [f"**CRASHED** ({_plain(entry['crashed'])})"] * len(MODES)
    return [_cell(entry["modes"][mode.value]) for mode in MODES]


def _cell(result):
    verdict = (
        result["verdict"] if result["verdict"] in SOUND else f"**{result['verdict'].upper()}**"
    )
    return f"{verdict} ({_plain(result['why'])})" if "why" in result else verdict


def _served(entries):
    return "".join(
        entry["id"] + "".join(_OVERRIDES[change] for change in entry["changes"]) + "\n"
        for entry in entries
        if entry["simulator"] == "Isaac Lab"
        and "modes" in entry
        and set(entry["changes"]) <= _OVERRIDES.keys()
    )


def _tables(entries):
    ran = [entry for entry in entries if "cannot_run" not in entry]
    sections = {"Summary": _summary(entries)}
    for simulator in sorted({entry["simulator"] for entry in ran}):
        sections[f"Measured: {simulator}"] = _table(
            ("Id", *_MODE_NAMES, "Changes to its config"),
            [
                (f"`{entry['id']}`", *cells(entry), ", ".join(entry.get("changes", ())))
                for entry in ran
                if entry["simulator"] == simulator
            ],
        )
    sections["Cannot run here: expected, not measured"] = f"{_agreement(ran)}\n\n" + _table(
        ("Id", "Why its bare env does not run", "Read from its code", "Expected"),
        [_unmeasured(entry) for entry in entries if "cannot_run" in entry],
    )
    return "\n".join(f"## {title}\n\n{text}" for title, text in sections.items())


def _summary(entries):
    kinds = ("exact", "approximate", "refused", "wrong or crashed", "cannot run here")
    rows = []
    for name in sorted({(entry["simulator"], entry["version"]) for entry in entries}):
        own = [entry for entry in entries if (entry["simulator"], entry["version"]) == name]
        for mode, mode_name in zip(MODES, _MODE_NAMES, strict=True):
            counts = Counter(_kind(entry, mode) for entry in own)
            rows.append((" ".join(name), len(own), mode_name, *(counts[kind] for kind in kinds)))
    return _table(("Simulator", "Ids", "Mode", *map(str.capitalize, kinds)), rows)


def _kind(entry, mode):
    if "cannot_run" in entry:
        return "cannot run here"
    verdict = entry["modes"][mode.value]["verdict"] if "modes" in entry else "crashed"
    return verdict if verdict in SOUND else "wrong or crashed"


def _agreement(ran):
    right = sum(
        all(
            expected(entry["traits"])[mode.value].split()[0] == _kind(entry, mode) for mode in MODES
        )
        for entry in ran
    )
    return (
        f"Applied to the {len(ran)} ids that do run, the same reading gives the measured verdict "
        f"in all three modes for {right}."
    )


def _unmeasured(entry):
    if "traits" not in entry:
        return f"`{entry['id']}`", _plain(entry["cannot_run"]), "", "unknown"
    verdicts = zip(_MODE_NAMES, expected(entry["traits"]).values(), strict=True)
    others = [f"{mode}: {verdict}" for mode, verdict in verdicts if verdict != "exact"]
    if len(others) < len(MODES):
        others.append("otherwise exact" if others else "exact")
    traits = _plain(", ".join(entry["traits"]))
    return f"`{entry['id']}`", _plain(entry["cannot_run"]), traits, _plain("; ".join(others))


def _plain(text):
    """The first sentence, with nothing that Markdown would read as markup."""
    sentence = re.split(r"(?<=[\w'\")\]])\. ", text)[0].rstrip(".")
    short = sentence if len(sentence) <= 160 else sentence[:160].rpartition(" ")[0] + " ..."
    return re.sub(r"([\\`*<>|\[\]]|\b_|_\b)", r"\\\1", short)


def _table(header, rows):
    lines = (header, ["---"] * len(header), *rows)
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)
