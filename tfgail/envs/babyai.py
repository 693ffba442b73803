"""minigrid's BabyAI levels as pixels and an instruction, and the bot that solves them."""

import contextlib
import functools
import io
import string
import sys
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from tfgail.core.errors import UserError
from tfgail.core.extras import need

PREFIXES = ("BabyAI-", "MiniGrid-")
_TILE = 8
_FACING_UP = 3


def is_level(env: gymnasium.Env) -> bool:
    """Returns whether it is a MiniGrid or BabyAI level, which pays a reward only on success."""
    module = sys.modules.get("minigrid.minigrid_env")
    return module is not None and isinstance(env.unwrapped, module.MiniGridEnv)


class PixelObservation(gymnasium.ObservationWrapper):
    """Observes `mission`, and the `image` that `RGBImgPartialObsWrapper` gives at tile size 8.

    That wrapper computes the agent's view a second time. This one is faster because it renders the
    view that the level has already returned.
    """

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        side = _TILE * env.get_wrapper_attr("agent_view_size")
        self.observation_space = spaces.Dict(
            image=spaces.Box(0, 255, (side, side, 3), np.uint8),
            mission=spaces.Text(1000, charset=string.ascii_letters + " ,"),
        )

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        with contextlib.redirect_stdout(io.StringIO()):  # Levels print every rejected layout.
            return super().reset(**arguments)

    def observation(self, observation: Any) -> dict[str, Any]:
        cells = observation["image"].swapaxes(0, 1)
        side = len(cells)
        agent = (side - 1) * side + side // 2
        tiles = [_tile(*cell, i == agent) for i, cell in enumerate(cells.reshape(-1, 3).tolist())]
        image = np.array(tiles).reshape(side, side, _TILE, _TILE, 3).swapaxes(1, 2)
        return {
            "image": image.reshape(side * _TILE, side * _TILE, 3),
            "mission": observation["mission"],
        }


@functools.cache
def _tile(kind: int, colour: int, state: int, with_agent: bool) -> np.ndarray:
    from minigrid.core.grid import Grid
    from minigrid.core.world_object import WorldObj

    world_object, facing = WorldObj.decode(kind, colour, state), _FACING_UP if with_agent else None
    return Grid.render_tile(world_object, facing, highlight=kind != 0, tile_size=_TILE).astype(
        np.uint8
    )


class Bot:
    """minigrid's scripted expert, which reads the level's state. Make one after each reset."""

    def __init__(self, env: gymnasium.Env) -> None:
        if not hasattr(env.unwrapped, "instrs"):
            raise UserError("The bot plays BabyAI levels only, such as BabyAI-GoToLocal-v0.")
        self._bot = need("minigrid.utils.baby_ai_bot", "minigrid", "The bot").BabyAIBot(env)

    def __call__(self, observation: Any) -> int:
        try:
            return int(self._bot.replan())
        # The bot gives up by failing an assertion, or with exceptions of its own.
        except Exception as error:
            raise UserError(f"minigrid's bot cannot solve this level: {error!r}") from error
