"""A real Alertmanager, on loopback and with no gossip."""

import json

import httpx

from tests.services import free_ports
from tests.services.daemons import Daemons, answers, program


class AlertmanagerServer(Daemons):
    """It passes its notifications on to `receiver_url`. A restart forgets every alert."""

    def __init__(self, directory, receiver_url, **webhook):
        super().__init__(directory)
        directory.mkdir(exist_ok=True)
        self.url = f"http://127.0.0.1:{free_ports(1)[0]}"
        route = {"receiver": "all", "group_by": ["..."], "group_wait": "0s", "group_interval": "1s"}
        receiver = {"name": "all", "webhook_configs": [{"url": receiver_url, **webhook}]}
        (directory / "config.yml").write_text(json.dumps({"route": route, "receivers": [receiver]}))

    def start(self):
        self.launch(
            "alertmanager",
            program("prometheus-alertmanager"),
            f"--config.file={self.directory}/config.yml",
            f"--storage.path={self.directory}/data",
            f"--web.listen-address={self.url.removeprefix('http://')}",
            "--cluster.listen-address=",
        )
        with httpx.Client(base_url=self.url, trust_env=False) as http:
            self.wait_until(lambda: answers(http, "/-/ready"))

    def firing(self):
        return httpx.get(f"{self.url}/api/v2/alerts", trust_env=False, timeout=60).json()
