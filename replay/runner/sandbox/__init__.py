"""The sandbox of a play: the agent reaches only our proxy, and its writes go to a layer that is thrown away."""

from replay.runner.sandbox.obstacles import Obstacle
from replay.runner.sandbox.running import Sandbox, obstacle

__all__ = ["Obstacle", "Sandbox", "obstacle"]
