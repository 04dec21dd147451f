"""Hands with many fingers."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gymvec_compat.tasks.stand_ins.links import Link, chain
from gymvec_compat.tasks.stand_ins.manipulation import numbered, serial

#: Each of the Shadow Hand's tendons, and the two joints that it bends.
SHADOW_TENDONS = {f"rh_{f}J0": (f"rh_{f}J2", f"rh_{f}J1") for f in ("FF", "MF", "RF", "LF")}


def _finger(palm: str, place: int, links: Sequence[str], joints: Sequence[str]) -> Iterator[Link]:
    parts = (
        Link(
            name,
            joint=joint,
            axis="Y" if index else "Z",
            at=(0.03, 0 if index else 0.03 * place - 0.05, 0),
            size=(0.025, 0.02, 0.02),
            mass=0.03,
            limits=(-0.5, 1.6),
            collides=name == links[-1],
        )
        for index, (name, joint) in enumerate(zip(links, joints, strict=True))
    )
    return chain(palm, parts)


def allegro(parent: str = "") -> Iterator[Link]:
    yield Link("palm_link", parent, "palm_joint", size=(0.1, 0.1, 0.02), collides=True)
    for place, name in enumerate(("index", "middle", "ring", "thumb")):
        links, joints = (numbered(f"{name}_{part}_{{}}", 4, first=0) for part in ("link", "joint"))
        yield from _finger("palm_link", place, links, joints)
        yield from chain(links[-1], [Link(f"{name}_biotac_tip", at=(0.02, 0, 0), mass=0.01)])


def kuka_allegro() -> Iterator[Link]:
    yield Link("iiwa7_link_0", mass=4)
    links = numbered("iiwa7_link_{}", 7)
    yield from serial("iiwa7_link_0", links, numbered("iiwa7_joint_{}", 7), 0.17)
    yield from (replace(link, folder="ee_link") for link in allegro(links[-1]))


def shadow() -> Iterator[Link]:
    yield Link("rh_forearm", mass=2)
    wrist = Link("rh_wrist", joint="rh_WRJ2", axis="Z", limits=(-0.5, 0.2))
    palm = Link("rh_palm", joint="rh_WRJ1", axis="Y", limits=(-0.7, 0.5), collides=True)
    yield from chain("rh_forearm", (wrist, palm))
    for place, (name, count) in enumerate({"FF": 4, "MF": 4, "RF": 4, "LF": 5, "TH": 5}.items()):
        parts = ("base", "knuckle", "proximal", "middle", "distal")[-count:]
        links = [f"rh_{name.lower()}{part}" for part in parts]
        yield from _finger("rh_palm", place, links, numbered(f"rh_{name}J{{}}", count)[::-1])
