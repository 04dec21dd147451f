"""Arms, and what they handle."""

from collections.abc import Iterator, Sequence

from gymvec_compat.tasks.stand_ins.links import ZERO, Link, Vector


def arm() -> Iterator[Link]:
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
