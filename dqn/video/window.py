"""Shows frames on the screen as they come."""

import contextlib
import os
from collections.abc import Callable, Iterator

import numpy as np

from dqn.common.errors import UserError


@contextlib.contextmanager
def window(title: str) -> Iterator[Callable[[np.ndarray, float], None]]:
    """Gives a function of a frame and the frames a second. Closing the window counts as Ctrl-C.

    Open it before a `Camera`, which would otherwise tell pygame that there is no screen.
    """
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    import pygame

    with contextlib.suppress(pygame.error):
        pygame.display.init()
    driver = pygame.display.get_driver() if pygame.display.get_init() else None
    if driver is None or (driver in ("offscreen", "dummy") and "SDL_VIDEODRIVER" not in os.environ):
        raise UserError("there is no screen to show a window on. Use --video play.gif.")
    clock = pygame.time.Clock()

    def show(frame: np.ndarray, fps: float) -> None:
        picture = pygame.surfarray.make_surface(frame.swapaxes(0, 1))
        pygame.display.init()  # An env shuts it down when it is closed.
        screen = pygame.display.get_surface()
        if screen is None or screen.get_size() != picture.get_size():
            screen = pygame.display.set_mode(picture.get_size())
            pygame.display.set_caption(title)
        screen.blit(picture, (0, 0))
        pygame.display.flip()
        if any(event.type == pygame.QUIT for event in pygame.event.get()):
            raise KeyboardInterrupt
        clock.tick(fps)

    try:
        yield show
    finally:
        pygame.display.quit()
