import json
from pathlib import Path

import pytest
import yaml

from rackwatch.collectors.sources import BUILT_IN
from rackwatch.pipeline.service import ROLES
from tests.deploy.checks import DEPLOY, attempt, check_site, parse_command, run, tool
from tests.services.kubernetes import KubernetesCluster
from tests.support.serving import eventually

HELM = DEPLOY / "helm"
CHART = HELM / "rackwatch"
SITE = yaml.safe_load((HELM / "example-site.yaml").read_text())
AGENT = {"token_file": "agent-token"}
VALUES = ["--values", HELM / "example-values.yaml"]
EXAMPLE = [*VALUES, "--set-file", f"site={HELM / 'example-site.yaml'}"]


def template(*flags, **sections):
    """The example, with these sections of its site file replaced."""
    values = json.dumps({"site": yaml.safe_dump(SITE | sections)})
    command = [tool("helm"), "template", "rw", CHART, "--namespace=watch", *VALUES, "--values=-"]
    return attempt(*command, *flags, input=values)


def render(*flags, **sections):
    result = template(*flags, **sections)
    assert result.returncode == 0, result.stderr
    return list(filter(None, yaml.safe_load_all(result.stdout)))


def pods(objects):
    workloads = (each for each in objects if each["kind"] in ("Deployment", "DaemonSet"))
    return {w["metadata"]["name"].removeprefix("rw-"): w["spec"]["template"] for w in workloads}


def options(pod):
    return parse_command(pod["spec"]["containers"][0]["args"])


@pytest.fixture(scope="module")
def example():
    return render()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with KubernetesCluster(tmp_path_factory.mktemp("kubernetes")) as cluster:
        labels = {"pod-security.kubernetes.io/warn": "restricted"}
        cluster.ask("POST", "/api/v1/namespaces", {"metadata": {"name": "watch", "labels": labels}})
        yield cluster
        cluster.http.close()


def create(cluster, item, **parameters):
    version, namespace = item["apiVersion"], item["metadata"].get("namespace")
    path = f"/apis/{version}" if "/" in version else f"/api/{version}"
    path += f"/namespaces/{namespace}" if namespace else ""
    path += f"/{item['kind'].lower()}s".replace("policys", "policies")
    response = cluster.http.post(
        path, json=item, params={"fieldValidation": "Strict", **parameters}
    )
    assert response.is_success, response.text
    return response


def test_the_example_passes_lint_and_reaches_the_pods_as_it_was_written(tmp_path):
    run(tool("helm"), "lint", "--strict", CHART, *EXAMPLE)
    output = run(tool("helm"), "template", CHART, "--show-only=templates/site.yaml", *EXAMPLE)
    site = tmp_path / "site.yaml"
    site.write_text(yaml.safe_load(output)["data"]["site.yaml"])
    assert site.read_text() == (HELM / "example-site.yaml").read_text()
    check_site(site)


def test_the_server_accepts_it_and_only_the_agent_is_not_restricted(cluster, example):
    unprivileged = render("--set-json=allowFrom=[]", agent=AGENT | {"disabled": ["kmsg"]})
    for objects, privileged in ((example, True), (unprivileged, False)):
        replies = ((each, create(cluster, each, dryRun="All")) for each in objects)
        warned = {e["kind"]: r.headers["warning"] for e, r in replies if "warning" in r.headers}
        assert list(warned) == ["DaemonSet"]
        assert ("privileged=true" in warned["DaemonSet"]) == privileged


def test_the_controller_may_cordon_and_little_else(cluster, example):
    for item in example:
        if item["kind"] in ("ServiceAccount", "ClusterRole", "ClusterRoleBinding"):
            create(cluster, item)
    specs = {name: pod["spec"] for name, pod in pods(example).items()}
    account = specs.pop("controller")["serviceAccountName"]
    assert all(spec["automountServiceAccountToken"] is False for spec in specs.values())

    def allows(verb, resource, subresource=""):
        wish = {"verb": verb, "resource": resource, "subresource": subresource}
        spec = {"user": f"system:serviceaccount:watch:{account}", "resourceAttributes": wish}
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        return cluster.ask("POST", path, {"spec": spec})["status"]["allowed"]

    eventually(lambda: allows("patch", "nodes"))
    assert allows("list", "pods")
    assert not allows("create", "pods", "eviction")
    assert not (allows("delete", "pods") or allows("delete", "nodes") or allows("get", "secrets"))


def test_the_role_follows_the_scheduler_s_settings():
    def rules(objects):
        return [each["rules"] for each in objects if each["kind"] == "ClusterRole"]

    shipped = yaml.safe_load_all((DEPLOY / "kubernetes" / "rbac.yaml").read_text())
    assert rules(render(scheduler={"type": "kubernetes", "evict": True})) == rules(shipped)
    assert rules(render(scheduler=None, agent=AGENT)) == []


def test_jobs_and_evictions_are_granted_only_to_a_site_that_repairs_with_them(cluster, example):
    def of(kind, objects):
        return [each for each in objects if each["kind"] == kind]

    access = {"type": "kubernetes", "image": "agent", "namespace": "default"}
    repair = {"wait_for_jobs_s": 60, "end_jobs": True}
    repairing = render(actions={"run_on_node": access, "repair": repair})
    [role], [binding] = of("Role", repairing), of("RoleBinding", repairing)
    shipped, _ = yaml.safe_load_all((DEPLOY / "kubernetes" / "repair-rbac.yaml").read_text())
    assert (role["rules"], role["metadata"]["namespace"]) == (shipped["rules"], "default")
    account = pods(repairing)["controller"]["spec"]["serviceAccountName"]
    assert binding["subjects"] == [
        {"kind": "ServiceAccount", "name": account, "namespace": "watch"}
    ]
    assert "pods/eviction" in json.dumps(of("ClusterRole", repairing))
    for item in (role, binding):
        create(cluster, item)
    assert of("Role", example + render(actions={"run_on_node": {"type": "ssh"}})) == []


def test_every_role_and_every_shared_source_runs(example):
    given = {name: options(pod) for name, pod in pods(example).items()}
    assert {name: list(given[name]["role"]) for name in ROLES} == {r: [r] for r in ROLES}
    assert {Path(each["config"]) for each in given.values()} == {Path("/etc/rackwatch/site.yaml")}
    assert list(given["poller"]["source"]) == ["redfish"]
    assert not given["agent"]["source"]
    shared = {name: ["some"] for name, kind in BUILT_IN.items() if kind.shared}
    assert set(options(pods(render(agent=AGENT | shared))["poller"])["source"]) == set(shared)


def test_a_pod_gets_only_its_own_secrets(example):
    def secrets(pod):
        [sources] = (v["projected"]["sources"] for v in pod["spec"]["volumes"] if "projected" in v)
        return {each["secret"]["name"].partition("-")[2] for each in sources if "secret" in each}

    assert {name: secrets(pod) for name, pod in pods(example).items()} == {
        **{role: {"ca", "kafka", "tls", "service"} for role in ROLES},
        "controller": {"ca", "kafka", "tls", "service", "pagers"},
        "poller": {"ca", "plant", "bmcs"},
        "agent": {"ca", "nodes"},
    }


def test_agents_send_through_the_api_unless_the_site_file_says_otherwise(example):
    direct = render(agent=SITE["agent"] | {"to": "kafka"})
    for name in ("agent", "poller"):
        assert options(pods(example)[name])["to"] == "https://rw-api.watch.svc:8460"
        assert options(pods(direct)[name])["to"] is None
    [policy] = (each for each in example if each["metadata"]["name"] == "rw-ingest")
    poller, nodes = policy["spec"]["ingress"][0]["from"]
    assert poller["podSelector"]["matchLabels"] == pods(example)["poller"]["metadata"]["labels"]
    assert nodes == {"ipBlock": {"cidr": "10.0.0.0/16"}}


def test_ports_open_only_when_asked(example):
    closed = render("--set-json=allowFrom=[]", server=None, agent={"to": "kafka"})
    for_agents = render("--set-json=allowFrom=[]")
    for objects, opened, kinds in ((closed, (), 0), (for_agents, ("api",), 3), (example, ROLES, 3)):
        assert {role: options(pods(objects)[role])["listen"] for role in ROLES} == {
            role: "0.0.0.0:8460" if role in opened else "127.0.0.1:8460" for role in ROLES
        }
        assert sum(each["kind"] in ("Service", "NetworkPolicy") for each in objects) == kinds


@pytest.mark.parametrize(
    ("change", "restarted"),
    [
        ({"actions": {"mode": "auto"}}, set()),
        ({"racks": []}, {"agent", "poller"}),
        ({"store": {"url": "http://other:8123"}}, set(ROLES)),
    ],
)
def test_pods_restart_only_for_settings_that_need_it(example, change, restarted):
    before = pods(example)
    assert {
        name for name, pod in pods(render(**change)).items() if pod != before[name]
    } == restarted


@pytest.mark.parametrize(
    ("flags", "sections", "message"),
    [
        (["--set=site="], {}, "--set-file site="),
        (["--set=images.service="], {}, "set images.service"),
        (["--set=roles.wirter.replicas=1"], {}, "wirter"),
        ([], {"kafka": None}, "needs kafka.brokers"),
        ([], {"store": {}}, "needs store.url"),
        ([], {"server": None}, "needs server.tokens"),
        ([], {"agent": None}, "needs agent.token_file"),
        (["--set-json=agent.networks=[]"], {}, "set agent.networks"),
    ],
)
def test_a_mistake_is_explained(flags, sections, message):
    result = template(*flags, **sections)
    assert result.returncode and message in result.stderr
