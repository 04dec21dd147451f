"""The one part that every stand-in is built from."""

from dataclasses import dataclass

Vector = tuple[float, float, float]
ZERO: Vector = (0, 0, 0)


@dataclass(frozen=True)
class Link:
    """A box-shaped body, and the joint to its parent. At rest, all frames are parallel."""

    name: str
    parent: str = ""
    joint: str = ""
    #: "X", "Y" or "Z", after a "-" to reverse it. Without an axis, the joint is fixed.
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
