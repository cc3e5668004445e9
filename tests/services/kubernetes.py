"""A real kube-apiserver and etcd, on loopback. There is no kubelet, so tests set statuses."""

import json
import ssl
import subprocess
from pathlib import Path

import httpx
import yaml

from tests.services import INSTALLED, free_ports, require
from tests.services.daemons import Daemons, answers, program

BIN = INSTALLED / "kubernetes" / "bin"
SHIPPED = Path(__file__).resolve().parents[2] / "deploy" / "kubernetes"
PODS = "/api/v1/namespaces/default/pods"
BUDGETS = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"
ACCOUNT = "rackwatch-controller"
READY = {"conditions": [{"type": "Ready", "status": "True"}]}


def _certify(certificate, subject):
    """Writes a self-signed certificate, and returns the path of its key."""
    key = certificate.with_suffix(".key")
    command = [program("openssl"), "req", "-x509", "-nodes", "-newkey", "rsa:2048"]
    command += ["-subj", subject, "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*command, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    return key


class KubernetesCluster(Daemons):
    """`kubeconfig` logs in as the service account that we ship, with its role and no other."""

    def start(self):
        require((BIN / "kube-apiserver").exists(), "kube-apiserver")
        home = self.directory
        etcd, peer, port = free_ports(3)
        etcd, peer = f"http://127.0.0.1:{etcd}", f"http://127.0.0.1:{peer}"
        self.url, self._certificate = f"https://127.0.0.1:{port}", home / "server.crt"
        key = _certify(self._certificate, "/CN=test")
        self.server_identity = self._certificate, key
        self.admin_certificate = home / "admin.crt"
        self.admin_key = _certify(self.admin_certificate, "/CN=admin/O=system:masters")
        (home / "tokens.csv").write_text("admin,admin,1,system:masters\nnobody,nobody,2\n")
        self._launch(
            "etcd",
            data_dir=home / "etcd",
            listen_client_urls=etcd,
            advertise_client_urls=etcd,
            listen_peer_urls=peer,
            initial_advertise_peer_urls=peer,
            initial_cluster=f"default={peer}",
        )
        with httpx.Client(base_url=etcd, trust_env=False) as http:
            self.wait_until(lambda: answers(http, "/health"))
        self._launch(
            "kube-apiserver",
            etcd_servers=etcd,
            bind_address="127.0.0.1",
            advertise_address="127.0.0.1",
            secure_port=port,
            tls_cert_file=self._certificate,
            tls_private_key_file=key,
            token_auth_file=home / "tokens.csv",
            client_ca_file=self.admin_certificate,
            authorization_mode="RBAC",
            endpoint_reconciler_type="none",
            service_account_key_file=key,
            service_account_signing_key_file=key,
            service_account_issuer=self.url,
            service_cluster_ip_range="127.1.0.0/24",
            disable_admission_plugins="ServiceAccount",
            allow_privileged="true",
        )
        self.http = httpx.Client(
            base_url=self.url,
            headers={"Authorization": "Bearer admin"},
            verify=ssl.create_default_context(cafile=self._certificate),
            trust_env=False,
            timeout=60,
        )
        self.wait_until(lambda: answers(self.http, "/readyz"))
        self.wait_until(lambda: answers(self.http, "/api/v1/namespaces/default"))
        self.install("rbac.yaml")
        self._log_in_as_shipped()

    def _launch(self, name, **flags):
        self.launch(name, BIN / name, *(f"--{k.replace('_', '-')}={v}" for k, v in flags.items()))

    def install(self, file):
        for item in yaml.safe_load_all((SHIPPED / file).read_text()):
            version, namespace = item["apiVersion"], item["metadata"].get("namespace")
            path = f"/apis/{version}" if "/" in version else f"/api/{version}"
            path += f"/namespaces/{namespace}" if namespace else ""
            self.ask("POST", f"{path}/{item['kind'].lower()}s?fieldValidation=Strict", item)

    def _log_in_as_shipped(self):
        path = f"/api/v1/namespaces/rackwatch/serviceaccounts/{ACCOUNT}/token"
        token = self.ask("POST", path, {})["status"]["token"]
        self.kubeconfig = self.login("rackwatch", token=token)
        self.wait_until(lambda: self.allows("list", "nodes"))

    def login(self, name, **user):
        """A kubeconfig file."""
        cluster = {"server": self.url, "certificate-authority": str(self._certificate)}
        config = {
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": name, "user": user}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": name}}],
        }
        path = self.directory / f"{name}.kubeconfig"
        path.write_text(json.dumps(config))
        return path

    def settings(self, **changes):
        return {"type": "kubernetes", "kubeconfig": str(self.kubeconfig), "timeout_s": 60} | changes

    def ask(self, method, path, body=None):
        """As the cluster's administrator."""
        media = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Content-Type": media, "User-Agent": "kubectl"}
        response = self.http.request(method, path, json=body, headers=headers)
        assert response.is_success, response.text
        return response.json()

    def allows(self, verb, resource, **where):
        resource, _, subresource = resource.partition("/")
        wish = {"verb": verb, "resource": resource, "subresource": subresource, **where}
        spec = {"user": f"system:serviceaccount:rackwatch:{ACCOUNT}", "resourceAttributes": wish}
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        return self.ask("POST", path, {"spec": spec})["status"]["allowed"]

    def add_node(self, name, gpus=4, ready=True, labels=None, resource="nvidia.com/gpu"):
        capacity = {"cpu": "8"} | ({} if gpus is None else {resource: str(gpus)})
        status = {"capacity": capacity} | (READY if ready else {})
        metadata = {"name": name, "labels": labels or {"host": name}}
        self.ask("POST", "/api/v1/nodes", {"metadata": metadata, "status": status})

    def node(self, name):
        return self.ask("GET", f"/api/v1/nodes/{name}")

    def cordon(self, name, on=True):
        self.ask("PATCH", f"/api/v1/nodes/{name}", {"spec": {"unschedulable": on or None}})

    def taint(self, name, *taints):
        self.ask("PATCH", f"/api/v1/nodes/{name}", {"spec": {"taints": taints}})

    def report(self, name, boot_id, ready_since="2020-01-01T00:00:00Z"):
        """What a kubelet would say. A new boot id alone is a reboot too quick to be not ready."""
        ready = {"type": "Ready", "status": "True", "lastTransitionTime": ready_since}
        status = {"nodeInfo": {"bootID": boot_id}, "conditions": [ready]}
        self.ask("PATCH", f"/api/v1/nodes/{name}/status", {"status": status})

    def cordoned(self):
        nodes = self.ask("GET", "/api/v1/nodes")["items"]
        return {node["metadata"]["name"] for node in nodes if node["spec"].get("unschedulable")}

    def add_pod(self, name, node, gpus=1, phase="Running", resource="nvidia.com/gpu", **metadata):
        limits = {resource: gpus} if gpus else {}
        container = {"name": "main", "image": "none", "resources": {"limits": limits}}
        spec = {"nodeName": node, "containers": [container]}
        self.ask("POST", PODS, {"metadata": {"name": name, **metadata}, "spec": spec})
        self.ask("PATCH", f"{PODS}/{name}/status", {"status": {"phase": phase, **READY}})

    def staying(self):
        """The pods that have not been evicted."""
        pods = (pod["metadata"] for pod in self.ask("GET", PODS)["items"])
        return {pod["name"] for pod in pods if "deletionTimestamp" not in pod}

    def add_budget(self, app):
        spec = {"minAvailable": 1, "selector": {"matchLabels": {"app": app}}}
        self.ask("POST", BUDGETS, {"metadata": {"name": app}, "spec": spec})
        self.allow_disruptions(app, 0)

    def allow_disruptions(self, app, count):
        status = {"observedGeneration": 1, "disruptionsAllowed": count, "desiredHealthy": 1}
        status |= {"currentHealthy": 1 + count, "expectedPods": 1 + count}
        self.ask("PATCH", f"{BUDGETS}/{app}/status", {"status": status})

    def remove_pods(self):
        self.ask("DELETE", f"{PODS}?gracePeriodSeconds=0")

    def reset(self):
        self.remove_pods()
        self.ask("DELETE", BUDGETS)
        self.ask("DELETE", "/api/v1/nodes")
