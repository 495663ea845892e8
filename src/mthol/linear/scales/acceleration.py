"""Anderson's (1965) acceleration of the search, which is a fixed-point iteration."""

from collections import deque

import numpy as np

from mthol.arrays import Floats

_MEMORY = 6
# A move is at most this long in any coordinate, unless the proposed one was longer.
_LONGEST_MOVE = 1.0
# A ridge on the weights, relative to the proposed move, since past moves are often nearly parallel.
_RIDGE = 1e-3


class Accelerator:
    """From the moves that were proposed at the last few points, it finds where none would be."""

    def __init__(self) -> None:
        self._points: deque[Floats] = deque(maxlen=_MEMORY)
        self._moves: deque[Floats] = deque(maxlen=_MEMORY)
        self._damping = 1.0

    def _adapt(self, move: Floats) -> None:
        """A move that turns back calls for shorter steps, and one that grows for a fresh start."""
        last = self._moves[-1]
        turn = float(move @ last) / max(float(last @ last), 1e-300)
        self._damping = float(np.clip(self._damping / max(1 - turn, 0.7), 0.05, 1.0))
        if move @ move > last @ last:
            self._points.clear()
            self._moves.clear()

    def next(self, point: Floats, move: Floats) -> Floats:
        if self._moves:
            self._adapt(move)
        point_changes = point - np.reshape(self._points, (-1, len(point)))
        move_changes = move - np.reshape(self._moves, (-1, len(point)))
        self._points.append(point)
        self._moves.append(move)
        ridge = (_RIDGE * move @ move + 1e-300) * np.eye(len(move_changes))
        weights = np.linalg.solve(move_changes @ move_changes.T + ridge, move_changes @ move)
        step = self._damping * (move - weights @ move_changes) - weights @ point_changes
        if step @ move <= 0:
            # That fixed point repels, so it is no maximum.
            step = self._damping * move
        longest = max(_LONGEST_MOVE, np.abs(move).max())
        return point + step / max(1, np.abs(step).max() / longest)
