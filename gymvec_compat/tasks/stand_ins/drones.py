"""Robots that fly."""

from collections.abc import Iterator

from gymvec_compat.tasks.stand_ins.links import Link


def quadcopter() -> Iterator[Link]:
    yield Link("base_link", size=(0.2, 0.2, 0.05), mass=1.2, collides=True)
    for end, x in (("back", -0.1), ("front", 0.1)):
        for side, y in (("left", 0.1), ("right", -0.1)):
            name = f"{end}_{side}_prop"
            yield Link(name, "base_link", f"{name}_joint", at=(x, y, 0), mass=0.01)
