"""Links as USD text."""

import math
import textwrap
from collections.abc import Iterable, Mapping, Sequence

from gymvec_compat.tasks.stand_ins.links import ZERO, Link, Vector


def prim(kind: str, name: str, *lines: str, schemas: Sequence[str] = ()) -> str:
    listed = ", ".join(f'"{schema}"' for schema in schemas)
    metadata = f" (prepend apiSchemas = [{listed}])" if schemas else ""
    body = textwrap.indent("\n".join(lines), "    ")
    return f'def {kind} "{name}"{metadata}\n{{\n{body}\n}}'


def stage(name: str, *lines: str, schemas: Sequence[str] = ()) -> str:
    header = f'#usda 1.0\n(\n    defaultPrim = "{name}"\n    metersPerUnit = 1\n    upAxis = "Z"\n)'
    return f"{header}\n\n{prim('Xform', name, *lines, schemas=schemas)}\n"


def box(size: Vector, centre: Vector = ZERO, collides: bool = True) -> str:
    return prim(
        "Cube",
        "box",
        "double size = 1",
        f"double3 xformOp:translate = {centre}",
        f"float3 xformOp:scale = {size}",
        'uniform token[] xformOpOrder = ["xformOp:translate", "xformOp:scale"]',
        schemas=["PhysicsCollisionAPI"] if collides else [],
    )


BODY_SCHEMAS = ("PhysicsRigidBodyAPI", "PhysicsMassAPI")
_ROOT_SCHEMAS = ("PhysicsArticulationRootAPI",)


def body_lines(link: Link) -> list[str]:
    squares = [side**2 for side in link.size]
    inertia = tuple(link.mass * (sum(squares) - square) / 12 for square in squares)
    return [
        f"float physics:mass = {link.mass}",
        f"point3f physics:centerOfMass = {link.centre}",
        f"float3 physics:diagonalInertia = {inertia}",
        box(link.size, link.centre, link.collides),
    ]


def joint(link: Link, paths: dict[str, str]) -> str:
    lines = [
        f"rel physics:body0 = <{paths[link.parent]}>",
        f"rel physics:body1 = <{paths[link.name]}>",
        f"point3f physics:localPos0 = {link.at}",
    ]
    if not link.axis:
        return prim("PhysicsFixedJoint", link.joint, *lines)
    if len(link.axis.lstrip("-")) > 1:
        return ball_joint(link, lines)
    if link.axis.startswith("-"):
        half_turn = (0, 0, 1, 0) if link.axis == "-X" else (0, 1, 0, 0)
        lines += [f"quatf physics:localRot{i} = {half_turn}" for i in (0, 1)]
    kind, drive = ("Prismatic", "linear") if link.slides else ("Revolute", "angular")
    lower, upper, speed = (x if link.slides else math.degrees(x) for x in (*link.limits, 30))
    lines += [
        f'uniform token physics:axis = "{link.axis[-1]}"',
        f"float physics:lowerLimit = {lower}",
        f"float physics:upperLimit = {upper}",
        f"float newton:velocityLimit = {speed}",
        "float newton:armature = 0.02",
        f'uniform token drive:{drive}:physics:type = "force"',
        f"float drive:{drive}:physics:maxForce = 300",
    ]
    return prim(f"Physics{kind}Joint", link.joint, *lines, schemas=[f"PhysicsDriveAPI:{drive}"])


def ball_joint(link: Link, lines: list[str]) -> str:
    turning = [f"rot{axis}" for axis in link.axis]
    schemas = [f"PhysicsDriveAPI:{freedom}" for freedom in turning]
    for freedom in (kind + axis for kind in ("trans", "rot") for axis in "XYZ"):
        # A lower limit above the upper one locks a freedom.
        low, high = map(math.degrees, link.limits) if freedom in turning else (1, -1)
        schemas.append(f"PhysicsLimitAPI:{freedom}")
        lines += [
            f"float limit:{freedom}:physics:low = {low}",
            f"float limit:{freedom}:physics:high = {high}",
        ]
    return prim("PhysicsJoint", link.joint, *lines, "float newton:armature = 0.02", schemas=schemas)


def tendon(name: str, joints: Sequence[str]) -> str:
    """A MuJoCo tendon over the sum of some joints, with a position motor."""
    path = ", ".join(f"</robot/joints/{each}>" for each in joints)
    cable = prim(
        "MjcTendon",
        name,
        'uniform token mjc:type = "fixed"',
        f"rel mjc:path = [{path}]",
        f"uniform double[] mjc:path:coef = {[1.0] * len(joints)}",
    )
    motor = prim(
        "MjcActuator",
        f"{name}_motor",
        f"rel mjc:target = </robot/{name}>",
        'uniform token mjc:biasType = "affine"',
        f"uniform double[] mjc:gainPrm = {[1.0] + [0.0] * 9}",
        f"uniform double[] mjc:biasPrm = {[0.0, -1.0] + [0.0] * 8}",
    )
    return f"{cable}\n{motor}"


def articulation(
    links: Iterable[Link], *extra: str, fixed: bool = False, nested: bool = False
) -> str:
    """``nested`` puts each body inside its parent, in ``Geometry``, as Franka's tasks expect."""
    return stage("robot", *_parts(list(links), fixed, nested), *extra, schemas=_ROOT_SCHEMAS)


def arm_with_grippers(grippers: Mapping[str, Iterable[Link]]) -> str:
    """A whole arm for each value of the variant ``Gripper``. The first is the default."""
    variants = (
        "\n".join((f'"{name}" {{', *_parts(list(links), fixed=True, nested=False), "}"))
        for name, links in grippers.items()
    )
    text = stage("robot", 'variantSet "Gripper" = {', *variants, "}", schemas=_ROOT_SCHEMAS)
    choice = f'variants = {{string Gripper = "{next(iter(grippers))}"}}; variantSets = "Gripper"'
    return text.replace('"robot" (', f'"robot" ({choice}; ', 1)


def _parts(links: Sequence[Link], fixed: bool, nested: bool) -> list[str]:
    root = links[0]
    paths = {"": "/robot/Geometry" if nested else "/robot"}
    places = {"": ZERO}
    for link in links:
        place = (paths[link.parent if nested else ""], link.folder, link.name)
        paths[link.name] = "/".join(filter(None, place))
        x, y, z = (a + b for a, b in zip(places[link.parent], link.at, strict=True))
        places[link.name] = (x, y, z)

    def body(link: Link) -> str:
        return prim(
            "Xform",
            link.name,
            f"double3 xformOp:translate = {link.at if nested else places[link.name]}",
            'uniform token[] xformOpOrder = ["xformOp:translate"]',
            *body_lines(link),
            *(body(child) for child in links if nested and child.parent == link.name),
            schemas=BODY_SCHEMAS,
        )

    folders: dict[str, list[str]] = {}
    for link in [root] if nested else links:
        folders.setdefault("Geometry" if nested else link.folder, []).append(body(link))
    bodies = folders.pop("", []) + [prim("Scope", name, *each) for name, each in folders.items()]
    joints = [joint(link, paths) for link in links[1:]]
    if fixed:
        anchor = f"rel physics:body1 = <{paths[root.name]}>"
        joints.insert(0, prim("PhysicsFixedJoint", "root_joint", anchor))
    return [*bodies, prim("Scope", "joints", *joints)]


def prop(size: Vector, mass: float = 0.2) -> str:
    """A box that can be moved."""
    lines = body_lines(Link("cube", size=size, mass=mass, collides=True))
    return stage("cube", *lines, schemas=BODY_SCHEMAS)


def ground() -> str:
    """A plane, with the shader whose colour some tasks set."""
    plane = prim("Plane", "plane", 'uniform token axis = "Z"', schemas=["PhysicsCollisionAPI"])
    looks = prim("Scope", "Looks", prim("Material", "theGrid", prim("Shader", "Shader")))
    return stage("World", prim("Xform", "GroundPlane", plane), looks)
