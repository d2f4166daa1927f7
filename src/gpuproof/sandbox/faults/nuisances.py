"""What a healthy, busy cluster does now and then. The suite must pass, and say what it met."""

from gpuproof.sandbox.simulation import Simulation
from gpuproof.sandbox.world.settings import World


def api_throttling(world: World) -> None:
    """answers a fifth of requests with 429, quota 409s or webhook 500s"""
    world.api_trouble.refuse_every = 5


def lost_reply(world: World) -> None:
    """performs some creates but drops the reply"""
    world.api_trouble.drop_create_reply_every = 3


def watch_expired(world: World) -> None:
    """ends watches with 410, or lets them go silent"""
    world.api_trouble.breaks_watches = True


def api_restart(world: World) -> None:
    """restarts its API server during the launch"""

    async def restart(simulation: Simulation) -> None:
        await simulation.until_notebook_pods(2)
        simulation.control_plane.restart_api_server()

    world.scripts.append(restart)


def token_rotation(world: World) -> None:
    """replaces the credential during the run"""

    async def rotate(simulation: Simulation) -> None:
        await simulation.until_notebook_pods(2)
        simulation.write_kubeconfig(simulation.credentials.spare_token)
        world.api_trouble.revoked_token = simulation.credentials.admin_token

    world.api_trouble.checks_tokens = True
    world.scripts.append(rotate)


def pull_qps(world: World) -> None:
    """fails first pulls with 'pull QPS exceeded'"""
    for node in world.class_nodes:
        node.throttles_first_pulls = True


def clock_skew(world: World) -> None:
    """has a node whose clock is two minutes off"""
    world.node("a100-2").clock_offset = -120
