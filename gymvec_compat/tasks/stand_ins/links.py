"""The one part that every stand-in is built from."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

Vector = tuple[float, float, float]
ZERO: Vector = (0, 0, 0)


@dataclass(frozen=True)
class Link:
    """A box-shaped body, and the joint to its parent. At rest, all frames are parallel."""

    name: str
    parent: str = ""
    joint: str = ""
    #: "X", "Y" or "Z", after a "-" to reverse it. Several letters make a joint that turns about
    #: each. Without an axis, the joint is fixed.
    axis: str = ""
    #: Where the joint is, in the parent's frame.
    at: Vector = ZERO
    size: Vector = (0.05, 0.05, 0.05)
    centre: Vector = ZERO
    mass: float = 0.5
    #: In radians, or in metres if the joint slides.
    limits: tuple[float, float] = (-2.8, 2.8)
    slides: bool = False
    collides: bool = False
    #: A prim to put the body in, where a task finds it by such a path.
    folder: str = ""


def chain(parent: str, links: Iterable[Link]) -> Iterator[Link]:
    """Each link on the one before it. A joint that has no name is named after its link."""
    for link in links:
        yield replace(link, parent=parent, joint=link.joint or f"{link.name}_joint")
        parent = link.name
