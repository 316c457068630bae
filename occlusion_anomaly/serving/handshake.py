"""The trigger and acknowledge handshake, as the bits and registers that a PLC reads. docs/serve.md has the map."""

import asyncio
import time
from collections.abc import Sequence
from enum import IntEnum

from ..io.results import Entry
from ..structures.parts import VERDICTS
from .station import Station

REGISTERS = 17
HEARTBEAT_SECONDS = 0.5


class Error(IntEnum):
    NONE, NOT_JUDGED, TIME_OUT, NO_CAMERA, NOT_READY = range(5)


def _two_words(number: float) -> list[int]:
    return list(divmod(min(round(number), 2**32 - 1), 2**16))


def result_registers(entry: Entry) -> list[int]:
    """The counts, and the first pick."""
    verdicts = [part["verdict"] for part in entry["parts"]]
    values = [len(verdicts), *map(verdicts.count, VERDICTS)]
    for part in (each for each in entry["parts"] if each["pick_order"] == 0):
        values += [1 + VERDICTS.index(part["verdict"]), *part["pick_point"], round(10 * part["angle"]) % 3600]
        values += [word for each in part.get("pick_point_mm", ()) for word in _two_words(1000 * each)]
    return [min(each, 2**16 - 1) for each in values]


class Handshake:
    """All of it runs in one event loop, so a read never sees half of a change."""

    def __init__(self, station: Station, timeout: float) -> None:
        self.station, self.timeout = station, timeout
        self.coils = [False, False]  #: trigger, acknowledge
        self._task: asyncio.Task[None] | None = None
        self._number = 0
        self._clear()

    def _clear(self) -> None:
        self._valid, self._ok, self._error, self._values = False, False, Error.NONE, list[int]()

    def _publish(self, error: Error, entry: Entry | None = None) -> None:
        self._task, self._number, self._valid, self._error = None, (self._number + 1) % 2**16, True, error
        self._ok, self._values = bool(entry and entry["ok"]), result_registers(entry) if entry else []

    def write(self, coils: Sequence[bool]) -> None:
        """Rising edges count. Every trigger ends the result before it, so that none can be read as the new one's."""
        triggered, acknowledged = (new and not old for old, new in zip(self.coils, coils, strict=True))
        self.coils = list(coils)
        if acknowledged and self._valid:
            self._clear()
        if not triggered:
            return
        if self._task or self._valid:
            if self._task:
                self._task.cancel()
            self._publish(Error.NOT_READY)
        else:
            self._task = asyncio.create_task(self._judge())

    async def _judge(self) -> None:
        try:
            entry = await asyncio.wait_for(asyncio.wrap_future(self.station.trigger()), self.timeout)
        except (TimeoutError, RuntimeError):  # the latter while it stops
            self._publish(Error.TIME_OUT)
        else:
            failure = Error.NO_CAMERA if self.station.camera_error else Error.NOT_JUDGED
            self._publish(failure if "error" in entry else Error.NONE, entry)

    def registers(self) -> list[int]:
        """The first has the status bits: ready, busy, result valid, OK, NG, error and the heartbeat."""
        error = self._error or (Error.NO_CAMERA if self.station.camera_error else Error.NONE)
        busy, ok, beats = self._task is not None, self._ok and not error, int(time.monotonic() / HEARTBEAT_SECONDS)
        ready = not (busy or self._valid or error or any(self.coils) or self.station.stop.is_set())
        bits = (ready, busy, self._valid, ok, not ok and (self._valid or error), error, beats % 2)
        values = [sum(bool(bit) << place for place, bit in enumerate(bits)), beats % 2**16, self._number, int(error)]
        return (values + self._values + [0] * REGISTERS)[:REGISTERS]
