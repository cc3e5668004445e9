"""A real Prometheus on loopback."""

import json

import httpx

from tests.services import free_ports
from tests.services.daemons import Daemons, answers, program


class PrometheusServer(Daemons):
    """`config` is its prometheus.yml, and `flags` are added to its command."""

    def __init__(self, directory, config, *flags):
        super().__init__(directory)
        directory.mkdir(exist_ok=True)
        self.url = f"http://127.0.0.1:{free_ports(1)[0]}"
        self.data_dir = directory / "data"
        self._flags = flags
        (directory / "prometheus.yml").write_text(json.dumps(config))

    def start(self):
        self.launch(
            "prometheus",
            program("prometheus"),
            f"--config.file={self.directory}/prometheus.yml",
            f"--storage.tsdb.path={self.data_dir}",
            f"--web.listen-address={self.url.removeprefix('http://')}",
            *self._flags,
        )
        with httpx.Client(base_url=self.url, trust_env=False) as http:
            self.wait_until(lambda: answers(http, "/-/ready"))

    def ask(self, path, **parameters):
        """The whole answer of a route under /api/v1, with its `warnings`."""
        url = f"{self.url}/api/v1/{path}"
        return httpx.get(url, params=parameters, trust_env=False, timeout=60).json()

    def query(self, expression, **parameters):
        """The series of an instant query, or with `start`, `end` and `step`, of a range."""
        path = "query_range" if "step" in parameters else "query"
        answer = self.ask(path, query=expression, **parameters)
        assert answer["status"] == "success", answer
        assert not answer.get("warnings"), answer["warnings"]
        return answer["data"]["result"]
