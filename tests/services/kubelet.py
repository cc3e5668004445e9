"""A stand-in for the Job controller and for the kubelets, which a test works by hand."""

from contextlib import contextmanager
from urllib.parse import urlsplit

from tests.collectors.endpoints import web_server
from tests.support.serving import eventually

JOBS = "/apis/batch/v1/namespaces/rackwatch/jobs"
PODS = "/api/v1/namespaces/rackwatch/pods"


class Kubelet:
    """It runs nothing. The API server fetches each pod's log from it, on loopback."""

    def __init__(self, cluster):
        self.cluster, self.port, self._logs, self._taken = cluster, None, {}, set()

    def __call__(self, request):
        pod = urlsplit(request.path).path.split("/")[3]  # /containerLogs/NAMESPACE/POD/CONTAINER
        return (200, self._logs[pod]) if pod in self._logs else (500, "no log")

    def serve(self, node, boot_id="first-boot"):
        self.cluster.report(node, boot_id)
        status = {"addresses": [{"type": "InternalIP", "address": "127.0.0.1"}]}
        status["daemonEndpoints"] = {"kubeletEndpoint": {"Port": self.port}}
        self.cluster.ask("PATCH", f"/api/v1/nodes/{node}/status", {"status": status})

    def jobs(self, task=""):
        jobs = self.cluster.ask("GET", JOBS)["items"]
        return [job for job in jobs if job["metadata"]["name"].startswith(f"rackwatch-{task}")]

    def admit(self, task):
        """Waits for a new Job, and makes its pod."""
        [job] = eventually(
            lambda: [job for job in self.jobs(task) if job["metadata"]["uid"] not in self._taken]
        )
        self._taken.add(job["metadata"]["uid"])
        template = job["spec"]["template"]
        template["metadata"]["generateName"] = f"{job['metadata']['name']}-"
        return self.cluster.ask("POST", PODS, template)

    def say(self, pod, phase, state=None, **status):
        container = {"name": "rackwatch", "image": "none", "imageID": "", "state": state}
        status |= {"phase": phase, "containerStatuses": [container] if state else []}
        self.cluster.ask("PATCH", f"{PODS}/{pod['metadata']['name']}/status", {"status": status})

    def start(self, task):
        self.say(pod := self.admit(task), "Running", {"running": {}})
        return pod

    def finish(self, pod, code, log=None, **more):
        if log is not None:
            self._logs[pod["metadata"]["name"]] = log
        self.say(pod, "Failed" if code else "Succeeded", {"terminated": {"exitCode": code, **more}})

    def reset(self):
        self.cluster.ask("DELETE", f"{JOBS}?propagationPolicy=Background")
        self.cluster.ask("DELETE", f"{PODS}?gracePeriodSeconds=0")


@contextmanager
def kubelet_of(cluster):
    kubelet, runtime = Kubelet(cluster), {"metadata": {"name": "nvidia"}, "handler": "nvidia"}
    cluster.ask("POST", "/apis/node.k8s.io/v1/runtimeclasses", runtime)
    with web_server(kubelet, tls=cluster.server_identity) as url:
        kubelet.port = urlsplit(url).port
        yield kubelet
