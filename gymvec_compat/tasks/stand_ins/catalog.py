"""Which stand-in goes where, below the asset root."""

from gymvec_compat.tasks.stand_ins import drones, hands, legged, manipulation
from gymvec_compat.tasks.stand_ins.usd import (
    arm_with_grippers,
    articulation,
    box,
    ground,
    prop,
    stage,
    tendon,
)

_LAB = "IsaacLab/Robots"


def text_assets() -> dict[str, str]:
    isaac = _mobile() | _arms() | _hands() | _props()
    return {f"Isaac/{name}": text for name, text in isaac.items()} | {
        # Isaac Lab finds Newton's assets by another variable, ``NEWTON_ASSET_DIR``.
        "Newton/disneyresearch/dr_legs/usd/dr_legs.usda": articulation(legged.dr_legs()),
    }


def _mobile() -> dict[str, str]:
    def unitree(base: str) -> str:
        links = ("{}_hip", "{}_thigh", "{}_calf", "{}_foot")
        joints = ("{}_hip_joint", "{}_thigh_joint", "{}_calf_joint")
        return articulation(legged.quadruped(base, ("FL", "FR", "RL", "RR"), links, joints, 1))

    anymal = articulation(
        legged.quadruped(
            "base",
            ("LF", "RF", "LH", "RH"),
            ("{}_HIP", "{}_THIGH", "{}_SHANK", "{}_FOOT"),
            ("{}_HAA", "{}_HFE", "{}_KFE"),
            scale=1.4,
        )
    )
    spot = legged.quadruped(
        "body",
        ("fl", "fr", "hl", "hr"),
        ("{}_hip", "{}_uleg", "{}_lleg", "{}_foot"),
        ("{}_hx", "{}_hy", "{}_kn"),
        scale=1.3,
    )
    return {
        f"{_LAB}/Unitree/A1/a1.usd": unitree("trunk"),
        f"{_LAB}/Unitree/Go1/go1.usd": unitree("trunk"),
        f"{_LAB}/Unitree/Go2/go2.usd": unitree("base"),
        f"{_LAB}/Unitree/G1/g1_minimal.usd": articulation(legged.g1()),
        f"{_LAB}/Unitree/H1/h1_minimal.usd": articulation(legged.h1()),
        **{f"{_LAB}/ANYbotics/ANYmal-{x}/anymal_{x.lower()}.usd": anymal for x in "BCD"},
        f"{_LAB}/Agility/Cassie/cassie.usd": articulation(legged.cassie()),
        f"{_LAB}/Classic/Humanoid28/humanoid_28.usd": articulation(legged.humanoid_28()),
        "Robots/NTNU/ARL-Robot-1/arl_robot_1.usd": articulation(drones.quadcopter()),
        "Robots/Agility/Digit/digit_v4.usd": articulation(legged.digit()),
        "Robots/BostonDynamics/spot/spot.usd": articulation(spot),
        "Robots/IsaacSim/Ant/ant_instanceable.usd": articulation(legged.ant()),
        "Robots/IsaacSim/Humanoid/humanoid_instanceable.usd": articulation(legged.humanoid()),
    }


def _arms() -> dict[str, str]:
    arms = {
        f"{_LAB}/UniversalRobots/UR10/ur10_instanceable.usd": manipulation.ur10(),
        f"{_LAB}/Flexiv/Rizon4s/rizon4s.usd": manipulation.rizon(),
        f"{_LAB}/Flexiv/Rizon4s/rizon4s_with_grav.usd": manipulation.rizon(gripper=True),
        f"{_LAB}/Galbot/galbot_one_charlie/galbot_one_charlie.usd": manipulation.galbot(),
        "Robots/OpenArm/openarm_unimanual/openarm_unimanual.usd": manipulation.open_arm("openarm"),
        "Robots/OpenArm/openarm_bimanual/openarm_bimanual.usd": manipulation.open_arm(
            "openarm_left", "openarm_right"
        ),
        "Robots_Multiphysics/RobotStudio/so101_new_calib_SysID/so101_new_calib.usda": (
            manipulation.so101()
        ),
    }
    grippers = {
        "None": manipulation.ur10(),
        "Robotiq_2f_85": manipulation.ur10("inner_finger", "inner_finger_knuckle"),
        "Robotiq_2f_140": manipulation.ur10("inner_finger", "inner_finger_pad", "outer_finger"),
    }
    franka = articulation(manipulation.franka(), fixed=True, nested=True)
    return {
        f"{_LAB}/FrankaEmika/franka_panda.usda": franka,
        "Robots/UniversalRobots/ur10e/ur10e.usd": arm_with_grippers(grippers),
        **{name: articulation(links, fixed=True) for name, links in arms.items()},
    }


def _hands() -> dict[str, str]:
    tendons = (tendon(name, joints) for name, joints in hands.SHADOW_TENDONS.items())
    shadow = "Robots_Multiphysics/ShadowRobot/ShadowHandMultiPhysics_v0/right_hand/right_hand.usda"
    allegro = "Robots/WonikRobotics/AllegroHand/allegro_hand_instanceable.usd"
    return {
        shadow: articulation(hands.shadow(), *tendons, fixed=True),
        allegro: articulation(hands.allegro(), fixed=True),
        f"{_LAB}/KukaAllegro/kuka.usd": articulation(hands.kuka_allegro(), fixed=True),
    }


def _props() -> dict[str, str]:
    marker = stage("marker", box((1, 0.1, 0.1), collides=False))
    block, gear = prop((0.04, 0.04, 0.04), mass=0.05), prop((0.02, 0.02, 0.02), mass=0.05)
    gears = [f"factory_gear_{size}" for size in ("base", "small", "medium", "large")]
    tiles = "TilesMarbleSpiderWhiteBrickBondHoned"
    grid = "IsaacLab/Environments/Grid/default_ground_plane_checker_v1"
    return {
        "Props/Sektion_Cabinet/sektion_cabinet_instanceable.usd": articulation(
            manipulation.cabinet(), fixed=True
        ),
        "Props/Blocks/DexCube/dex_cube_instanceable.usd": prop((0.06, 0.06, 0.06)),
        **{
            f"Props/Blocks/{colour}_block.usd": block
            for colour in ("red", "green", "blue", "yellow")
        },
        **{f"Props/Factory/gear_assets/{name}/{name}.usd": gear for name in gears},
        "IsaacLab/Mimic/nut_pour_task/nut_pour_assets/sorting_bin_blue.usd": prop((0.1, 0.1, 0.01)),
        "Props/Mounts/SeattleLabTable/table_instanceable.usd": stage(
            "table", box((0.8, 0.7, 0.1), (0, 0, -0.05))
        ),
        "Props/Mounts/Stand/stand_instanceable.usd": stage(
            "stand", box((0.1, 0.1, 0.1), (0, 0, -0.1))
        ),
        f"{grid}/default_ground_plane.usda": ground(),
        "Props/UIElements/arrow_x.usd": marker,
        "Props/UIElements/frame_prim.usd": marker,
        f"IsaacLab/Materials/{tiles}/{tiles}.mdl": "mdl 1.4;\n",
    }
