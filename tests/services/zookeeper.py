"""Apache ZooKeeper from its own jars: one server, on loopback, with no admin server."""

import shutil
import socket

from tests.services import INSTALLED, free_ports, require
from tests.services.daemons import Daemons

JARS = INSTALLED / "zookeeper"


class ZooKeeper(Daemons):
    def start(self):
        require(shutil.which("java") and (JARS / "pom.xml").exists(), "Apache ZooKeeper")
        [self.port] = free_ports(1)
        config = self.directory / "zoo.cfg"
        settings = {
            "tickTime": 2000,
            "dataDir": self.directory / "zookeeper",
            "clientPortAddress": "127.0.0.1",
            "clientPort": self.port,
            "admin.enableServer": "false",
            "forceSync": "no",
            "preAllocSize": 1024,  # KiB.
        }
        config.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        java = [
            "java",
            "-Xmx128m",
            "-XX:+UseSerialGC",
            "-XX:TieredStopAtLevel=1",
            "-XX:-UsePerfData",
        ]
        main = "org.apache.zookeeper.server.ZooKeeperServerMain"
        self.launch("zookeeper", *java, "-cp", f"{JARS}/*", main, config)
        self.wait_until(self._serves)

    def _serves(self):
        try:
            with socket.create_connection(("127.0.0.1", self.port), 5) as connection:
                connection.sendall(b"srvr")
                return b"Mode: standalone" in connection.makefile("rb").read()
        except OSError:
            return False
