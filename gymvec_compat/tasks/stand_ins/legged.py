"""Robots that walk."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gymvec_compat.tasks.stand_ins.links import ZERO, Link, Vector, chain


def quadruped(
    base: str, legs: Sequence[str], links: Sequence[str], joints: Sequence[str], scale: float
) -> Iterator[Link]:
    """``legs`` go front left, front right, hind left, hind right. Names have a ``{}`` for them."""
    weight, bone = scale**3, 0.21 * scale
    yield Link(base, size=(0.4 * scale, 0.1 * scale, 0.1 * scale), mass=7 * weight, collides=True)
    for leg, (x, y) in zip(legs, ((1, 1), (1, -1), (-1, 1), (-1, -1)), strict=True):
        hip, thigh, shank, foot = (name.format(leg) for name in links)
        roll, pitch, knee = (name.format(leg) for name in joints)
        size, centre, end = (0.03, 0.03, 0.8 * bone), (0, 0, -bone / 2), (0, 0, -bone)
        yield Link(hip, base, roll, "X", (0.19 * scale * x, 0.05 * scale * y, 0), mass=weight)
        yield Link(thigh, hip, pitch, "Y", (0, 0.09 * scale * y, 0), size, centre, weight)
        yield Link(shank, thigh, knee, "Y", end, size, centre, 0.4 * weight)
        yield Link(foot, shank, f"{foot}_fixed", at=end, mass=0.1 * weight, collides=True)


def g1() -> Iterator[Link]:
    def limb(side: str, parent: str, *parts: tuple[str, str, Vector, float]) -> Iterator[Link]:
        for part, axis, at, mass in parts:
            name, is_foot = f"{side}_{part}", part == "ankle_roll"
            size = (0.2, 0.08, 0.04) if is_foot else (0.1, 0.1, 0.1)
            yield Link(
                f"{name}_link",
                parent,
                f"{name}_joint",
                axis,
                at,
                size,
                ZERO,
                mass,
                collides=is_foot,
            )
            parent = f"{name}_link"

    yield Link("pelvis", size=(0.15, 0.2, 0.1), mass=4)
    torso: tuple[Vector, Vector] = ((0.15, 0.22, 0.3), (0, 0, 0.2))
    yield Link("torso_link", "pelvis", "torso_joint", "Z", ZERO, *torso, mass=8, collides=True)
    for side, y in (("left", 1), ("right", -1)):
        yield from limb(
            side,
            "pelvis",
            ("hip_pitch", "Y", (0, 0.09 * y, -0.1), 1.3),
            ("hip_roll", "X", ZERO, 1.4),
            ("hip_yaw", "Z", (0, 0, -0.15), 2),
            ("knee", "Y", (0, 0, -0.15), 2.2),
            ("ankle_pitch", "Y", (0, 0, -0.3), 0.3),
            ("ankle_roll", "X", (0, 0, -0.02), 0.5),
        )
        yield from limb(
            side,
            "torso_link",
            ("shoulder_pitch", "Y", (0, 0.15 * y, 0.3), 0.7),
            ("shoulder_roll", "X", ZERO, 0.7),
            ("shoulder_yaw", "Z", (0, 0, -0.1), 0.7),
            ("elbow_pitch", "Y", (0, 0, -0.1), 0.6),
            ("elbow_roll", "X", (0.1, 0, 0), 0.5),
        )
        for finger in (("zero", "one", "two"), ("three", "four"), ("five", "six")):
            parts = ((name, "Z", (0.04, 0.0, 0.0), 0.1) for name in finger)
            yield from limb(side, f"{side}_elbow_roll_link", *parts)


_SIDES = (("left", 1), ("right", -1))
_FOOT: Vector = (0.2, 0.08, 0.04)


def _bone(name: str, joint: str, axis: str, drop: float = 0, aside: float = 0) -> Link:
    return Link(name, "", joint, axis, (0, aside, -drop), (0.1, 0.1, 0.1), mass=1.5)


def _foot(name: str, joint: str, axis: str, drop: float) -> Link:
    return Link(name, "", joint, axis, (0, 0, -drop), _FOOT, collides=True)


def _trunk(name: str, parent: str = "", joint: str = "", axis: str = "") -> Link:
    return Link(name, parent, joint, axis, size=(0.15, 0.22, 0.2), mass=8, collides=True)


def h1() -> Iterator[Link]:
    def bones(side: str, *parts: tuple[str, str, float, float]) -> list[Link]:
        return [_bone(f"{side}_{part[0]}_link", f"{side}_{part[0]}", *part[1:]) for part in parts]

    yield Link("pelvis", mass=5)
    yield _trunk("torso_link", "pelvis", "torso", "Z")
    for side, y in _SIDES:
        hip = (("hip_yaw", "Z", 0.17, 0.1 * y), ("hip_roll", "X", 0, 0), ("hip_pitch", "Y", 0, 0))
        foot = _foot(f"{side}_ankle_link", f"{side}_ankle", "Y", 0.4)
        yield from chain("pelvis", [*bones(side, *hip, ("knee", "Y", 0.4, 0)), foot])
        arm = bones(
            side,
            ("shoulder_pitch", "Y", -0.4, 0.2 * y),
            ("shoulder_roll", "X", 0, 0),
            ("shoulder_yaw", "Z", 0.1, 0),
            ("elbow", "Y", 0.2, 0),
        )
        yield from chain("torso_link", arm)


def cassie() -> Iterator[Link]:
    yield _trunk("pelvis")
    for side, y in _SIDES:
        leg = (
            _bone(f"{side}_abduction", f"hip_abduction_{side}", "X", 0, 0.13 * y),
            _bone(f"{side}_rotation", f"hip_rotation_{side}", "Z", 0.1),
            _bone(f"{side}_thigh", f"hip_flexion_{side}", "Y"),
            _bone(f"{side}_shin", f"thigh_joint_{side}", "Y", 0.3),
            _bone(f"{side}_tarsus", f"ankle_joint_{side}", "Y", 0.4),
            _foot(f"{side}_toe", f"toe_joint_{side}", "Y", 0.4),
        )
        yield from chain("pelvis", leg)


def digit() -> Iterator[Link]:
    """Its legs are open chains here: the rods that close them hang loose."""

    def bones(limb: str, parts: str, axes: str, aside: float, drop: float) -> Iterator[Link]:
        for index, (part, axis) in enumerate(zip(parts.split(), axes, strict=True)):
            yield _bone(f"{limb}_{part}", f"{limb}_{part}", axis, drop, aside * (index == 0))

    yield _trunk("torso_base")
    for side, y in _SIDES:
        leg, arm = f"{side}_leg", f"{side}_arm"
        foot = _foot(f"{leg}_toe_roll", f"{leg}_toe_roll", "X", 0.02)
        parts = "hip_roll hip_yaw hip_pitch knee tarsus toe_pitch"
        yield from chain("torso_base", [*bones(leg, parts, "XZYYYY", 0.1 * y, 0.165), foot])
        for rod in ("toe_a", "toe_b"):
            yield from chain(f"{leg}_tarsus", [_bone(f"{leg}_{rod}_rod", f"{leg}_{rod}", "Y")])
        parts = "shoulder_roll shoulder_pitch shoulder_yaw elbow wrist_roll wrist_pitch wrist_yaw"
        yield from chain("torso_base", bones(arm, parts, "XYZYXYZ", 0.2 * y, 0.05))


def ant() -> Iterator[Link]:
    yield Link("torso", size=(0.3, 0.3, 0.2), mass=2, collides=True)
    corners = {"front_left": (1, 1), "front_right": (1, -1), "left_back": (-1, 1)}
    for name, (x, y) in (corners | {"right_back": (-1, -1)}).items():
        leg, foot, at = f"{name}_leg", f"{name}_foot", (0.2 * x, 0.2 * y, 0)
        yield Link(leg, "torso", leg, "Z", at, limits=(-0.7, 0.7))
        shape: tuple[Vector, Vector] = ((0.08, 0.08, 0.4), (0, 0, -0.25))
        yield Link(foot, leg, foot, "Y", at, *shape, limits=(-1.2, 1.2), collides=True)


def humanoid() -> Iterator[Link]:
    """The classic one, with 21 freedoms."""
    yield _trunk("torso")
    waist = (_bone("lower_waist", "lower_waist", "XY", 0.25), _bone("pelvis", "pelvis", "X", 0.15))
    yield from chain("torso", waist)
    for side, y in _SIDES:
        thigh, shin, foot, upper, lower = (
            f"{side}_{part}" for part in ("thigh", "shin", "foot", "upper_arm", "lower_arm")
        )
        leg = (
            _bone(thigh, thigh, "XYZ", 0.05, 0.1 * y),
            _bone(shin, shin, "Y", 0.4),
            _foot(foot, foot, "XY", 0.4),
        )
        yield from chain("pelvis", leg)
        arm = (_bone(upper, upper, "XY", 0, 0.2 * y), _bone(lower, lower, "Y", 0.3))
        yield from chain("torso", arm)


def humanoid_28() -> Iterator[Link]:
    """The one whose motions the imitation tasks ship, with a hinge for each of their freedoms."""

    def ball(body: Link) -> list[Link]:
        x, y = (
            replace(body, name=f"{body.joint}_{a}_link", mass=0.3, collides=False) for a in "xy"
        )
        links = (x, replace(y, at=ZERO), replace(body, at=ZERO))
        return [
            replace(link, joint=f"{body.joint}_{axis.lower()}", axis=axis)
            for link, axis in zip(links, "XYZ", strict=True)
        ]

    yield _trunk("pelvis")
    spine = [*ball(_bone("torso", "abdomen", "", -0.24)), *ball(_bone("head", "neck", "", -0.22))]
    yield from chain("pelvis", spine)
    for side, y in _SIDES:
        arm = (
            *ball(_bone(f"{side}_upper_arm", f"{side}_shoulder", "", -0.24, 0.18 * y)),
            _bone(f"{side}_lower_arm", f"{side}_elbow", "Y", 0.27),
            _bone(f"{side}_hand", "", "", 0.26),
        )
        yield from chain("torso", arm)
        leg = (
            *ball(_bone(f"{side}_thigh", f"{side}_hip", "", 0, 0.085 * y)),
            _bone(f"{side}_shin", f"{side}_knee", "Y", 0.42),
            *ball(_foot(f"{side}_foot", f"{side}_ankle", "", 0.41)),
        )
        yield from chain("pelvis", leg)


def dr_legs() -> Iterator[Link]:
    """Its linkages are open chains here: an inner one that ends in the foot, and an outer one."""
    yield Link("pelvis", size=(0.1, 0.15, 0.05), collides=True)
    for side, y in (("l", 1), ("r", -1)):
        for part, numbers in (("i", "1234678"), ("o", "12345678")):
            joints = [f"j{number}_{side}_{part}" for number in numbers]
            links = [Link(f"{j}_link", "", j, "Y", (0, 0.01 * y, -0.03), mass=0.1) for j in joints]
            if part == "i":
                links[-1] = replace(links[-1], name=f"foot_{side}", collides=True)
            yield from chain("pelvis", links)
