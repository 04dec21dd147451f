"""Arms, and what they handle."""

from collections.abc import Iterator, Sequence

from gymvec_compat.tasks.stand_ins.links import ZERO, Link, Vector, chain


def franka() -> Iterator[Link]:
    joints: Sequence[tuple[str, Vector, tuple[float, float]]] = (
        ("Z", (0, 0, 0.33), (-2.9, 2.9)),
        ("Y", ZERO, (-1.8, 1.8)),
        ("Z", (0, 0, 0.32), (-2.9, 2.9)),
        ("-Y", (0.08, 0, 0), (-3.1, -0.1)),
        ("Z", (-0.08, 0, 0.38), (-2.9, 2.9)),
        ("-Y", ZERO, (0, 3.8)),
        ("-Z", (0.09, 0, 0), (-2.9, 2.9)),
    )
    yield Link("panda_link0", mass=3)
    for i, (axis, at, limits) in enumerate(joints, start=1):
        names = (f"panda_link{i}", f"panda_link{i - 1}", f"panda_joint{i}")
        yield Link(*names, axis, at, (0.1, 0.1, 0.1), mass=2, limits=limits, collides=i % 2 == 1)
    yield Link("panda_hand", "panda_link7", "panda_hand_joint", at=(0, 0, -0.11), collides=True)
    for i, (side, axis) in enumerate((("left", "Y"), ("right", "-Y")), start=1):
        names = (f"panda_{side}finger", "panda_hand", f"panda_finger_joint{i}")
        shape: tuple[Vector, Vector] = ((0.02, 0.01, 0.05), (0, 0, -0.025))
        yield Link(*names, axis, (0, 0, -0.06), *shape, 0.1, (0, 0.04), slides=True, collides=True)


def cabinet() -> Iterator[Link]:
    yield Link("sektion", size=(0.5, 0.7, 0.7), mass=20)
    for name, z in (("top", 0.3), ("bottom", 0.15)):
        drawer, handle = f"drawer_{name}", f"drawer_handle_{name}"
        at = (0, 0, z)
        yield Link(drawer, "sektion", f"{drawer}_joint", "X", at, limits=(0, 0.4), slides=True)
        yield Link(handle, drawer, f"{handle}_joint", centre=(0.3, 0, 0), collides=True)
    for name, y in (("left", -0.35), ("right", 0.35)):
        yield Link(f"door_{name}_link", "sektion", f"door_{name}_joint", "Z", (0.3, y, -0.2))


def serial(parent: str, links: Sequence[str], joints: Sequence[str], step: float) -> Iterator[Link]:
    """An arm that stands straight up at rest. Its joints turn about Z and Y in turn."""
    size = (step / 2, step / 2, step / 2)
    parts = (
        Link(name, "", joint, "ZY"[i % 2], (0, 0, step), size, mass=8 * step, limits=(-6.3, 6.3))
        for i, (name, joint) in enumerate(zip(links, joints, strict=True))
    )
    return chain(parent, parts)


def numbered(name: str, count: int, first: int = 1) -> list[str]:
    return [name.format(number) for number in range(first, first + count)]


def _finger(name: str, parent: str, joint: str, y: int) -> Link:
    axis, size = "Y" if y > 0 else "-Y", (0.02, 0.01, 0.05)
    at = (0, 0.01 * y, 0.05)
    return Link(name, parent, joint, axis, at, size, ZERO, 0.1, (0, 0.05), True, collides=True)


def _linkage(parent: str, parts: Sequence[str]) -> Iterator[Link]:
    """A gripper's linkage, as loose parts: the driven one, and these on each side."""
    sided = (f"{side}_{part}" for side in ("left", "right") for part in parts)
    for name in ("finger", *sided):
        yield Link(name, parent, f"{name}_joint", "X", (0, 0, 0.1), mass=0.05)


def ur10(*gripper: str) -> Iterator[Link]:
    names = ("shoulder_pan", "shoulder_lift", "elbow", "wrist_1", "wrist_2", "wrist_3")
    yield Link("base_link", mass=4)
    yield from serial("base_link", [f"{n}_link" for n in names], [f"{n}_joint" for n in names], 0.2)
    yield from chain("wrist_3_link", [Link("ee_link", at=(0, 0, 0.05), collides=True)])
    if gripper:
        # The left outer knuckle is the driven part itself.
        parts = _linkage("ee_link", (*gripper, "outer_knuckle"))
        yield from (part for part in parts if part.name != "left_outer_knuckle")


def rizon(*, gripper: bool = False) -> Iterator[Link]:
    yield Link("base_link", mass=4)
    yield from serial("base_link", numbered("link{}", 7), numbered("joint{}", 7), 0.18)
    yield from chain("link7", [Link("flange", at=(0, 0, 0.08), collides=True)])
    if gripper:
        yield from _linkage("flange", ("inner_knuckle", "outer_knuckle", "finger_knuckle"))


def open_arm(*prefixes: str) -> Iterator[Link]:
    """One arm for each prefix, on a shared base."""
    yield Link("openarm_link0", mass=4)
    for name in prefixes:
        links, hand = numbered(name + "_link{}", 7), f"{name}_hand"
        yield from serial("openarm_link0", links, numbered(name + "_joint{}", 7), 0.1)
        yield from chain(links[-1], [Link(hand), Link(f"{name}_ee_tcp", at=(0, 0, 0.08))])
        for number, (side, y) in enumerate((("left", 1), ("right", -1)), start=1):
            yield _finger(f"{name}_{side}_finger", hand, f"{name}_finger_joint{number}", y)


def so101() -> Iterator[Link]:
    joints = ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll")
    yield Link("base")
    yield from serial(
        "base", ("shoulder", "upper_arm", "lower_arm", "wrist", "gripper"), joints, 0.07
    )
    yield Link("moving_jaw_so101_v1", "gripper", "gripper", "Y", (0, 0, 0.03), collides=True)


def galbot() -> Iterator[Link]:
    yield Link("base_link", mass=20)
    yield from serial("base_link", numbered("leg_link{}", 4), numbered("leg_joint{}", 4), 0.2)
    for part, count in (("head", 2), ("left_arm", 7), ("right_arm", 7)):
        links = numbered(part + "_link{}", count)
        yield from serial("leg_link4", links, numbered(part + "_joint{}", count), 0.1)
        yield from chain(links[-1], [Link(f"{part}_camera_sim_view_frame")])
    yield from chain("left_arm_link7", [Link("left_gripper_tcp_link", at=(0, 0, 0.1))])
    for side, y in (("left", 1), ("right", -1)):
        name = f"left_gripper_{side}"
        yield _finger(f"{name}_link", "left_arm_link7", f"{name}_joint", y)
    yield Link("right_suction_cup_tcp_link", "right_arm_link7", "right_suction_cup_joint1", "Z")
