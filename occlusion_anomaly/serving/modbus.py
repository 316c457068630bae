"""The handshake over Modbus TCP."""

import logging
from collections.abc import Sequence
from ipaddress import IPv4Network, IPv6Network, ip_address
from typing import Any

from pymodbus.constants import ExcCodes
from pymodbus.server import ModbusTcpServer
from pymodbus.server.requesthandler import ServerRequestHandler
from pymodbus.simulator import DataType, SimData, SimDevice

from .handshake import REGISTERS, Handshake

logger = logging.getLogger(__name__)
READ_COILS, READ_DISCRETE_INPUTS, WRITE_COILS = 1, 2, (5, 15)
Network = IPv4Network | IPv6Network


def _device(handshake: Handshake) -> SimDevice:
    """It answers to any unit id. The holding registers mirror the input registers, for PLCs that read only those."""

    async def action(code: int, _: int, address: int, count: int, registers: list[int], values: Any) -> ExcCodes | None:
        if code in WRITE_COILS and values:
            coils = list(handshake.coils)
            if address + len(values) > len(coils):
                return ExcCodes.ILLEGAL_ADDRESS
            coils[address : address + len(values)] = map(bool, values)
            handshake.write(coils)
        elif code in (READ_COILS, *WRITE_COILS):
            registers[0] = handshake.coils[0] | handshake.coils[1] << 1
        else:
            length = 1 if code == READ_DISCRETE_INPUTS else REGISTERS
            registers[:length] = handshake.registers()[:length]
        return None

    coils, inputs = ([SimData(0, values=[False] * 16, datatype=DataType.BITS)] for _ in range(2))
    holding, registers = ([SimData(0, REGISTERS, 0, DataType.REGISTERS, readonly=True)] for _ in range(2))
    return SimDevice(0, (coils, inputs, holding, registers), action=action)


class _Connection(ServerRequestHandler):
    server: "HandshakeServer"
    _admitted, _head = False, b""

    def callback_connected(self) -> None:
        super().callback_connected()
        assert self.transport
        address = ip_address(self.transport.get_extra_info("peername")[0])
        self._admitted = (
            any(address in each for each in self.server.clients) if self.server.clients else address.is_loopback
        )
        if not self._admitted:
            logger.warning("Modbus: %s is not among the allowed clients.", address)
            self.close()

    def callback_data(self, data: bytes, addr: Any = None) -> int:
        """A web page can send HTTP to this port, with a Modbus request for its body. Modbus' protocol id is 0."""
        self._head = self._head if len(self._head) == 4 else data[:4]
        if not self._admitted or any(self._head[2:]):
            self.close()
            return len(data)
        return super().callback_data(data, addr)


class HandshakeServer(ModbusTcpServer):
    def __init__(self, handshake: Handshake, address: tuple[str, int], clients: Sequence[Network]) -> None:
        """Without ``clients``, it admits this machine alone."""
        super().__init__(_device(handshake), address=address, max_silence=600)
        self.clients = clients

    def callback_new_connection(self) -> ServerRequestHandler:
        return _Connection(self, None, None, None)
