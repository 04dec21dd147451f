"""Robots that walk."""

from collections.abc import Iterator, Sequence

from gymvec_compat.tasks.stand_ins.links import ZERO, Link, Vector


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


def humanoid() -> Iterator[Link]:
    def chain(side: str, parent: str, *parts: tuple[str, str, Vector, float]) -> Iterator[Link]:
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
        yield from chain(
            side,
            "pelvis",
            ("hip_pitch", "Y", (0, 0.09 * y, -0.1), 1.3),
            ("hip_roll", "X", ZERO, 1.4),
            ("hip_yaw", "Z", (0, 0, -0.15), 2),
            ("knee", "Y", (0, 0, -0.15), 2.2),
            ("ankle_pitch", "Y", (0, 0, -0.3), 0.3),
            ("ankle_roll", "X", (0, 0, -0.02), 0.5),
        )
        yield from chain(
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
            yield from chain(side, f"{side}_elbow_roll_link", *parts)
