"""Which stand-in goes where, below the asset root's ``Isaac`` folder."""

from gymvec_compat.tasks.stand_ins.legged import humanoid, quadruped
from gymvec_compat.tasks.stand_ins.links import ZERO, Link
from gymvec_compat.tasks.stand_ins.manipulation import arm, cabinet
from gymvec_compat.tasks.stand_ins.usd import (
    BODY_SCHEMAS,
    articulation,
    body_lines,
    box,
    ground,
    stage,
)


def text_assets() -> dict[str, str]:
    go2 = quadruped(
        "base",
        ("FL", "FR", "RL", "RR"),
        ("{}_hip", "{}_thigh", "{}_calf", "{}_foot"),
        ("{}_hip_joint", "{}_thigh_joint", "{}_calf_joint"),
        scale=1,
    )
    anymal = quadruped(
        "base",
        ("LF", "RF", "LH", "RH"),
        ("{}_HIP", "{}_THIGH", "{}_SHANK", "{}_FOOT"),
        ("{}_HAA", "{}_HFE", "{}_KFE"),
        scale=1.4,
    )
    spot = quadruped(
        "body",
        ("fl", "fr", "hl", "hr"),
        ("{}_hip", "{}_uleg", "{}_lleg", "{}_foot"),
        ("{}_hx", "{}_hy", "{}_kn"),
        scale=1.3,
    )
    anymal_text, marker = articulation([*anymal]), stage("marker", box((1, 0.1, 0.1), ZERO, False))
    cube = body_lines(Link("cube", size=(0.06, 0.06, 0.06), mass=0.2, collides=True))
    robots, tiles = "IsaacLab/Robots", "TilesMarbleSpiderWhiteBrickBondHoned"
    grid = "IsaacLab/Environments/Grid/default_ground_plane_checker_v1"
    return {
        f"{robots}/Unitree/Go2/go2.usd": articulation([*go2]),
        f"{robots}/Unitree/G1/g1_minimal.usd": articulation([*humanoid()]),
        f"{robots}/ANYbotics/ANYmal-C/anymal_c.usd": anymal_text,
        f"{robots}/ANYbotics/ANYmal-D/anymal_d.usd": anymal_text,
        f"{robots}/FrankaEmika/franka_panda.usda": articulation([*arm()], fixed=True, nested=True),
        "Robots/BostonDynamics/spot/spot.usd": articulation([*spot]),
        "Props/Sektion_Cabinet/sektion_cabinet_instanceable.usd": articulation(
            [*cabinet()], fixed=True
        ),
        "Props/Blocks/DexCube/dex_cube_instanceable.usd": stage(
            "cube", *cube, schemas=BODY_SCHEMAS
        ),
        "Props/Mounts/SeattleLabTable/table_instanceable.usd": stage(
            "table", box((0.8, 0.7, 0.1), (0, 0, -0.05))
        ),
        f"{grid}/default_ground_plane.usda": ground(),
        "Props/UIElements/arrow_x.usd": marker,
        "Props/UIElements/frame_prim.usd": marker,
        f"IsaacLab/Materials/{tiles}/{tiles}.mdl": "mdl 1.4;\n",
    }
