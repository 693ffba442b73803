"""A window in which a person plays a task."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from tfgail.core.errors import UserError, notice
from tfgail.envs import babyai

_GRID_KEYS = ("left", "right", "up", "p", "d", "space", "return")
_AXES = (("left", "right"), ("down", "up"), *zip("asdfghjk", "qwertyui", strict=True))
# A key that is held for longer than this repeats.
_REPEAT_AFTER_MS = 250
_MIN_WINDOW_SIDE = 480


class WindowClosed(BaseException):
    """The user closed the window or pressed Escape. The unfinished episode is dropped."""


class Keyboard:
    """A demonstrator that reads the keyboard. The environment pauses while no key is down.

    An action of two bounded numbers can also be given by holding a mouse button: the window's left
    and top edges are the lower bounds.

    Args:
        env: The environment to show. Its action space decides what the keys do.
        supervises: Whether a policy acts until the user takes over with any of the keys, and again
            after Tab. The demonstrator returns None at those steps.
    """

    def __init__(self, env: gymnasium.Env, supervises: bool = False) -> None:
        import pygame

        self._pygame, self._env = pygame, env
        self._actions, keys = _keys(env)
        self._held: dict[str, int] = {}
        self._supervises, self._in_control = supervises, not supervises
        self._has_mouse = isinstance(env.action_space, spaces.Box) and env.action_space.shape == (
            2,
        )
        self._mouse: tuple[int, int] | None = None
        keys += ", or drag the mouse" * self._has_mouse
        keys += "; any of them takes over, and Tab hands back" * supervises
        self._clock = pygame.time.Clock()
        try:
            pygame.display.init()
            if pygame.display.get_driver() == "offscreen":
                raise pygame.error("there is no display")
        except pygame.error as error:
            raise UserError(f"Cannot open a window for the keyboard: {error}.") from error
        pygame.display.set_caption(f"tfgail: {keys}")
        notice(f"Keys: {keys}. Escape stops.")

    def __call__(self, env: gymnasium.Env) -> Callable[[Any], Any]:
        self._held.clear()
        self._mouse, self._in_control = None, not self._supervises
        return self._act

    def take_over(self) -> None:
        """Gives the user control, so that the environment waits for a key, or for Tab."""
        self._in_control = True

    def __enter__(self) -> "Keyboard":
        return self

    def __exit__(self, *_: object) -> None:
        self._pygame.display.quit()

    def _act(self, observation: Any) -> Any:
        pygame = self._pygame
        self._show(observation)
        while True:
            pressed, now = False, pygame.time.get_ticks()
            while not pressed and (event := pygame.event.poll()).type != pygame.NOEVENT:
                is_key = event.type in (pygame.KEYDOWN, pygame.KEYUP)
                name = pygame.key.name(event.key) if is_key else ""
                if event.type == pygame.QUIT or name == "escape":
                    raise WindowClosed
                if event.type == pygame.KEYUP:
                    self._held.pop(name, None)
                elif name in self._actions:
                    self._held[name], pressed, self._in_control = now, True, True
                elif name == "tab" and self._supervises:
                    self._held.clear()
                    self._mouse, self._in_control = None, False
                elif self._has_mouse:
                    pressed = self._follow_mouse(event)
            self._clock.tick(min(self._env.metadata.get("render_fps") or 15, 30))
            if not self._in_control:
                return None
            if self._mouse is not None:
                return self._pointed_at(self._mouse)
            if pressed or any(now - since > _REPEAT_AFTER_MS for since in self._held.values()):
                return self._action()

    def _follow_mouse(self, event: Any) -> bool:
        """Returns whether the event is the press of a button."""
        pressed = event.type == self._pygame.MOUSEBUTTONDOWN
        if pressed or (event.type == self._pygame.MOUSEMOTION and self._mouse is not None):
            self._mouse, self._in_control = event.pos, True
        elif event.type == self._pygame.MOUSEBUTTONUP:
            self._mouse = None
        return pressed

    def _pointed_at(self, position: tuple[int, int]) -> np.ndarray:
        space: Any = self._env.action_space
        fraction = np.clip(np.divide(position, self._pygame.display.get_window_size()), 0, 1)
        return (space.low + fraction * (space.high - space.low)).astype(space.dtype)

    def _action(self) -> Any:
        space, chosen = self._env.action_space, [self._actions[name] for name in self._held]
        if not isinstance(space, spaces.Box):
            return chosen[-1]
        push = np.sum(chosen, 0).reshape(space.shape)
        return ((space.low + space.high + push * (space.high - space.low)) / 2).astype(space.dtype)

    def _show(self, observation: Any) -> None:
        pygame, frame = self._pygame, self._env.render()
        if not isinstance(frame, np.ndarray):
            raise UserError("The environment does not render to an array, so it cannot be shown.")
        surface = pygame.surfarray.make_surface(frame.swapaxes(0, 1))
        size = [
            side * max(_MIN_WINDOW_SIDE // max(frame.shape[:2]), 1) for side in surface.get_size()
        ]
        window = pygame.display.get_surface() or pygame.display.set_mode(size)
        window.blit(pygame.transform.scale(surface, size), (0, 0))
        if isinstance(observation, dict) and "mission" in observation:
            pygame.display.set_caption(observation["mission"])
        pygame.display.flip()


def _keys(env: gymnasium.Env) -> tuple[dict[str, Any], str]:
    """Returns the action of each key, and a description of the keys for the user."""
    space = env.action_space
    if isinstance(space, spaces.Discrete) and space.n <= 10:
        choices = [int(space.start) + index for index in range(space.n)]
        if babyai.is_level(env):
            description = "arrows move, P picks up, D drops, Space toggles, Return is done"
            return dict(zip(_GRID_KEYS, choices, strict=False)), description
        keys = {str(index): choice for index, choice in enumerate(choices)}
        description = f"0 to {space.n - 1} pick an action, Left the first, Right the last"
        return keys | {"left": choices[0], "right": choices[-1]}, description
    if isinstance(space, spaces.Box) and space.is_bounded() and space.low.size <= len(_AXES):
        axes, pushes = _AXES[: space.low.size], np.eye(space.low.size)
        pairs = {
            key: sign * push
            for pair, push in zip(axes, pushes, strict=True)
            for key, sign in zip(pair, (-1, 1), strict=True)
        }
        description = ", ".join(f"{low}/{high}".title() for low, high in axes)
        description += " push each number down/up, Space waits"
        return pairs | {"space": 0 * pushes[0]}, description
    raise UserError(f"The keyboard can play up to 10 choices or 10 bounded numbers, not {space}.")
