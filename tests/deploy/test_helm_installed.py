"""The chart installed on a real kube-apiserver, and its pods' commands run as local processes.

The real controllers make the pods, but there is no kubelet to run them.
"""

import base64
import json
import re
import textwrap
import time
from types import SimpleNamespace

import pytest
import yaml

from tests.deploy.checks import CHART, EXAMPLE, attempt, run, tool
from tests.services.daemons import program
from tests.services.kubernetes import BIN, KubernetesCluster
from tests.support.agents import Collecting, xid_line
from tests.support.serving import Serving, eventually

APPS = "/apis/apps/v1"
PRESENT = {"nvidia.com/gpu.present": "true"}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with KubernetesCluster(tmp_path_factory.mktemp("kubernetes")) as cluster:
        cluster.admin = cluster.login("admin", token="admin")
        cluster.admin.chmod(0o600)
        flags = f"--kubeconfig={cluster.admin}", "--secure-port=0", "--leader-elect=false"
        manager = BIN / "kube-controller-manager"
        cluster.launch("controllers", manager, *flags, "--controllers=daemonset,statefulset")
        yield cluster
        cluster.http.close()


class Release:
    """The release `rw` in a namespace of its own, which warns of pods that are not restricted."""

    def __init__(self, cluster, namespace):
        self.cluster, self.namespace = cluster, namespace
        labels = {"pod-security.kubernetes.io/warn": "restricted"}
        cluster.ask(
            "POST", "/api/v1/namespaces", {"metadata": {"name": namespace, "labels": labels}}
        )

    def helm(self, *words, **values):
        where = f"--kubeconfig={self.cluster.admin}", f"--namespace={self.namespace}"
        home = {"HOME": str(self.cluster.directory)}
        result = attempt(tool("helm"), *words, *where, input=json.dumps(values), env=home)
        assert result.returncode == 0, result.stderr
        return result

    def apply(self, *flags, **values):
        return self.helm("upgrade", "--install", "rw", CHART, *flags, "--values=-", **values)

    def all(self, resource, group="/api/v1"):
        items = self.cluster.ask("GET", f"{group}/namespaces/{self.namespace}/{resource}")["items"]
        return {item["metadata"]["name"].removeprefix("rw-"): item for item in items}

    def running_on(self, node):
        """Binds new pods and removes ending ones, as a scheduler and a kubelet would."""
        components = []
        for pod in self.all("pods").values():
            about = pod["metadata"]
            path = f"/api/v1/namespaces/{self.namespace}/pods/{about['name']}"
            if "deletionTimestamp" in about:
                self.cluster.ask("DELETE", f"{path}?gracePeriodSeconds=0")
            elif "nodeName" not in pod["spec"]:
                binding = {"metadata": {"name": about["name"]}, "target": {"name": node}}
                self.cluster.ask("POST", f"{path}/binding", binding)
            else:
                components.append(about["labels"]["app.kubernetes.io/component"])
        return sorted(components)

    def tokens(self):
        data = self.all("secrets")["tokens"]["data"]
        return {key: base64.b64decode(value).decode() for key, value in data.items()}


@pytest.fixture(scope="module")
def default(cluster):
    release = Release(cluster, "default-values")
    release.notes = release.apply().stdout
    return release


def test_with_no_values_one_pod_runs_on_a_volume_behind_the_service(default):
    [pod] = eventually(lambda: default.all("pods")).values()
    assert not default.all("deployments", APPS)
    [claim] = (v["persistentVolumeClaim"] for v in pod["spec"]["volumes"] if v["name"] == "data")
    assert claim["claimName"] == default.all("persistentvolumeclaims")["data"]["metadata"]["name"]
    for service in default.all("services").values():
        assert service["spec"]["selector"].items() <= pod["metadata"]["labels"].items()
    assert "/" not in pod["spec"]["containers"][0]["image"]
    assert "No image is published" in default.notes


def test_the_notes_give_lines_that_prometheus_and_alertmanager_take(default, tmp_path):
    (tmp_path / "rackwatch.token").write_text("any")
    blocks = re.findall(r"(?:prometheus|alertmanager)\.yml.*\n\n((?:  .*\n)+)", default.notes)
    prometheus, alertmanager = map(textwrap.dedent, blocks)
    (tmp_path / "p.yml").write_text(prometheus)
    (tmp_path / "a.yml").write_text(alertmanager + "route: {receiver: rackwatch}\n")
    run(program("promtool"), "check", "config", tmp_path / "p.yml")
    run(program("amtool"), "check-config", tmp_path / "a.yml")
    assert re.findall(r"url: (\S+)", prometheus + alertmanager) == [
        f"http://rw-api.default-values.svc:8460/api/v1/{path}"
        for path in ("write", "read", "alerts")
    ]
    assert not any(token in default.notes for token in default.tokens().values())


def lay_out(release, pod, root):
    """Does a kubelet's part under `root`, and returns the container's arguments and variables."""
    [container], files = pod["spec"]["containers"], root / "etc/rackwatch"
    files.mkdir(parents=True)
    [sources] = (v["projected"]["sources"] for v in pod["spec"]["volumes"] if "projected" in v)
    (files / "site.yaml").write_text(release.all("configmaps")["site"]["data"]["site.yaml"])
    for item in (item for source in sources for item in source.get("secret", {}).get("items", ())):
        (files / item["path"]).write_text(release.tokens()[item["key"]])
    variables = {}
    for each in container.get("env", ()):
        secret = each.get("valueFrom", {}).get("secretKeyRef")
        variables[each["name"]] = (
            release.tokens()[secret["key"]] if secret else each.get("value", "n1")
        )
    words = (
        word.replace("=/", f"={root}/").replace("$(NODE_NAME)", "n1")
        for word in container["args"][1:]
    )
    return SimpleNamespace(
        words=[word for word in words if not word.startswith(("--listen", "--to"))],
        variables=variables,
    )


def test_the_pods_own_commands_work_together_with_the_chart_s_tokens(default, tmp_path):
    def ask(key, method, path, **body):
        headers = {"authorization": f"Bearer {tokens.get(key, 'wrong')}"}
        return service.http.request(method, path, headers=headers, **body)

    tokens = default.tokens()
    server = lay_out(
        default, default.all("statefulsets", APPS)["server"]["spec"]["template"], tmp_path / "s"
    )
    standby = lay_out(
        default, default.all("daemonsets", APPS)["standby"]["spec"]["template"], tmp_path / "n"
    )
    (tmp_path / "n/var/lib/rackwatch-agent/n1").mkdir(parents=True)
    (tmp_path / "kmsg").write_text(
        xid_line(0, 79, uptime_s=time.clock_gettime(time.CLOCK_BOOTTIME))
    )
    with (
        Serving(tmp_path, *server.words) as service,
        Collecting(
            tmp_path, service.url, *standby.words, "--kmsg", tmp_path / "kmsg", **standby.variables
        ),
    ):
        [incident] = eventually(lambda: ask("operator", "GET", "/api/v1/incidents").json()["items"])
        assert incident["kind"] == "gpu.lost"
        assert (tmp_path / "s/var/lib/rackwatch/store").is_dir()
        assert [ask(key, "GET", "/metrics").status_code for key in ("prometheus", "nodes", "")] == [
            200,
            403,
            401,
        ]
        assert (
            ask("prometheus", "POST", "/api/v1/commands", json={"verb": "resume"}).status_code
            == 403
        )
        for path in ("write", "read", "alerts"):
            # Only the route itself can object to the body.
            refused = ask("prometheus", "POST", f"/api/v1/{path}", content=b"\xff")
            assert refused.status_code in (400, 415), refused.text


def test_the_agent_gives_way_to_the_gpu_operator_and_its_standby_stays(cluster, default):
    def label(**labels):
        labels = {f"nvidia.com/gpu.deploy.{k.replace('_', '-')}": v for k, v in labels.items()}
        cluster.ask("PATCH", "/api/v1/nodes/n1", {"metadata": {"labels": labels}})

    def comes_to(*components):
        eventually(lambda: default.running_on("n1") == [*components, "server", "standby"], 30)

    cluster.add_node("n1", labels=PRESENT)
    comes_to()  # There is no runtime class `nvidia` yet.
    runtime = {"metadata": {"name": "nvidia"}, "handler": "nvidia"}
    cluster.ask("POST", "/apis/node.k8s.io/v1/runtimeclasses", runtime)
    label(client="true", device_plugin="true")
    comes_to("agent")
    for name, why in (("client", "driver-upgrade"), ("device_plugin", "mig-change")):
        label(**{name: f"paused-for-{why}"})
        comes_to()
        label(**{name: "true"})
        comes_to("agent")
    cluster.ask("DELETE", "/api/v1/nodes/n1")


def test_the_volume_and_the_tokens_outlive_growth_and_an_uninstall(cluster):
    def kept():
        return release.all("persistentvolumeclaims")["data"]["metadata"], release.tokens()

    release = Release(cluster, "growing")
    release.apply()
    claim, tokens = kept()
    assert len(set(tokens.values())) == 4
    release.apply(site=yaml.safe_dump({"kafka": {"brokers": "k:1"}, "store": {"url": "http://c"}}))
    assert set(release.all("deployments", APPS)) == {"api", "controller", "detector", "writer"}
    release.helm("uninstall", "rw")
    assert not release.all("services")
    release.apply()
    assert (kept()[0]["uid"], kept()[1]) == (claim["uid"], tokens)
    assert "deletionTimestamp" not in kept()[0]


def test_the_example_installs_with_the_usual_values_and_few_rights(cluster):
    names = {"plural": "servicemonitors", "kind": "ServiceMonitor"}
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    version = {"name": "v1", "served": True, "storage": True, "schema": schema}
    spec = {
        "group": "monitoring.coreos.com",
        "scope": "Namespaced",
        "names": names,
        "versions": [version],
    }
    stand_in = {"metadata": {"name": "servicemonitors.monitoring.coreos.com"}, "spec": spec}
    cluster.ask("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", stand_in)
    cluster.wait_until(lambda: "monitoring.coreos.com" in cluster.http.get("/apis").text)
    zone = {"key": "zone", "operator": "In", "values": ["a"]}
    required = {"nodeSelectorTerms": [{"matchExpressions": [zone]}]}
    usual = {
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}},
        "tolerations": [{"key": "ours", "operator": "Exists"}],
        "priorityClassName": "system-cluster-critical",
    }
    marks = {"podAnnotations": {"a": "1"}, "podLabels": {"b": "2"}}
    site = yaml.safe_load((CHART.parent / "example-site.yaml").read_text())
    site["actions"] = {
        "run_on_node": {"type": "kubernetes", "image": "agent", "namespace": "watch"}
    }
    release = Release(cluster, "watch")
    result = release.apply(
        EXAMPLE[0],
        site=json.dumps(site),
        agent=usual | marks | {"driverLabel": "nvidia.com/gpu.deploy.client"},
        ingress={"enabled": True, "hosts": ["rackwatch.example.org"], "className": "ours"},
        serviceMonitor={
            "enabled": True,
            "labels": {"c": "3"},
            "tokenSecret": {"name": "s", "key": "k"},
        },
        podDisruptionBudget={"enabled": True},
        **usual | marks,
    )
    warned = re.findall(r'privileged \(container \\?"(\w+)', result.stderr)
    assert (sorted(warned), result.stderr.count("would violate")) == (["agent", "standby"], 2)

    workloads = release.all("deployments", APPS) | release.all("daemonsets", APPS)
    pods = {name: each["spec"]["template"] for name, each in workloads.items()}
    for name, pod in pods.items():
        assert (pod["metadata"]["annotations"]["a"], pod["metadata"]["labels"]["b"]) == ("1", "2")
        assert pod["spec"].get("automountServiceAccountToken", True) == (name == "controller")
        if name == "agent":
            [term] = next(iter(pod["spec"]["affinity"]["nodeAffinity"].values()))[
                "nodeSelectorTerms"
            ]
            assert term["matchExpressions"][0] == zone and len(term["matchExpressions"]) > 1
        else:
            assert usual.items() <= pod["spec"].items()
    assert pods["standby"]["spec"]["nodeSelector"] == PRESENT
    assert pods["agent"]["spec"]["nodeSelector"] == PRESENT | {
        "nvidia.com/gpu.deploy.client": "true"
    }

    def selected(labels):
        return {
            name
            for name, pod in pods.items()
            if labels.items() <= pod["metadata"]["labels"].items()
        }

    services, budgets = (
        release.all("services"),
        release.all("poddisruptionbudgets", "/apis/policy/v1"),
    )
    assert all(
        selected(b["spec"]["selector"]["matchLabels"]) == {name} for name, b in budgets.items()
    )
    assert (
        selected(services["pods"]["spec"]["selector"])
        == set(budgets)
        == set(pods) - {"agent", "standby", "poller"}
    )
    assert selected(services["api"]["spec"]["selector"]) == {"api"}
    [monitor] = release.all("servicemonitors", "/apis/monitoring.coreos.com/v1").values()
    assert (
        monitor["spec"]["selector"]["matchLabels"].items()
        <= services["pods"]["metadata"]["labels"].items()
    )
    assert monitor["metadata"]["labels"]["c"] == "3"
    assert monitor["spec"]["endpoints"][0]["tlsConfig"] == {"serverName": "rw-api.watch.svc"}
    [rule] = release.all("ingresses", "/apis/networking.k8s.io/v1")["api"]["spec"]["rules"]
    assert rule["http"]["paths"][0]["backend"]["service"]["name"] == "rw-api"

    def allows(verb, resource, **more):
        account = pods["controller"]["spec"]["serviceAccountName"]
        wish = {"verb": verb, "resource": resource, **more}
        spec = {"user": f"system:serviceaccount:watch:{account}", "resourceAttributes": wish}
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        return cluster.ask("POST", path, {"spec": spec})["status"]["allowed"]

    eventually(
        lambda: (
            allows("patch", "nodes") and allows("create", "jobs", group="batch", namespace="watch")
        )
    )
    assert allows("list", "pods")
    assert not allows("create", "pods", subresource="eviction")
    assert not (allows("delete", "pods") or allows("delete", "nodes") or allows("get", "secrets"))
