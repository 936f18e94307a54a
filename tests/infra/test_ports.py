import socket
import sys

import pytest

from adloom.infra.ports import listen_on_reserved, reserved_port

HOST = "127.0.0.1"
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="ports are reserved on Linux only")


def test_neither_another_server_nor_another_adloom_can_take_a_reserved_port():
    with reserved_port(HOST) as port:
        with pytest.raises(OSError, match="in use"):
            socket.create_server((HOST, port))
        with pytest.raises(OSError, match="in use"), reserved_port(HOST, port):
            pass


def test_its_own_server_gets_every_connection_and_can_start_again():
    with reserved_port(HOST) as port:
        for _ in range(2):
            with pytest.raises(ConnectionRefusedError):
                socket.create_connection((HOST, port))
            with listen_on_reserved(HOST, port) as server:
                for _ in range(20):
                    with socket.create_connection((HOST, port), timeout=60):
                        server.accept()[0].close()
    with reserved_port(HOST, port) as again:  # though the closed connections linger
        assert again == port
