"""Slowing every worker on a model when one of them is rate limited."""

import asyncio
import time

_FIRST_GAP, _WIDEST_GAP = 0.02, 2.0


class Pace:
    def __init__(self) -> None:
        self._paused_until = 0.0
        self._next_start = 0.0
        self._gap = 0.0  # between requests, so that waiting workers don't all return at once

    def slow_down(self, seconds: float) -> None:
        now = time.monotonic()
        if now >= self._paused_until:  # refusals of requests already in flight are the same news
            self._gap = min(max(self._gap * 2, _FIRST_GAP), _WIDEST_GAP)
        self._paused_until = max(self._paused_until, now + seconds)

    def speed_up(self) -> None:
        self._gap = self._gap * 0.9 if self._gap > 0.001 else 0.0

    async def unpaused(self) -> None:
        while (left := self._paused_until - time.monotonic()) > 0:
            await asyncio.sleep(left)

    async def turn(self) -> None:
        while (left := max(self._paused_until, self._next_start) - time.monotonic()) > 0:
            await asyncio.sleep(left)
        self._next_start = time.monotonic() + self._gap
