"""The chart as Helm renders it. test_helm_installed.py installs it."""

import json
from pathlib import Path

import pytest
import yaml

from rackwatch.collectors.sources import BUILT_IN
from rackwatch.models.registry import load_site
from rackwatch.pipeline.service import ROLES
from tests.deploy.checks import (
    CHART,
    DEPLOY,
    EXAMPLE,
    HELM,
    attempt,
    check_site,
    parse_command,
    run,
    tool,
)

SITE = yaml.safe_load((HELM / "example-site.yaml").read_text())
WORKLOADS = ("Deployment", "StatefulSet", "DaemonSet")
AGENT = {"token_file": "agent-token"}
VALUES = ["--values", HELM / "example-values.yaml"]
KUBERNETES = {"type": "kubernetes"}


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
    workloads = (each for each in objects if each["kind"] in WORKLOADS)
    return {w["metadata"]["name"].removeprefix("rw-"): w["spec"]["template"] for w in workloads}


def secrets(pod):
    [sources] = (v["projected"]["sources"] for v in pod["spec"]["volumes"] if "projected" in v)
    return {each["secret"]["name"].partition("-")[2] for each in sources if "secret" in each}


def options(pod):
    return parse_command(pod["spec"]["containers"][0]["args"])


@pytest.fixture(scope="module")
def example():
    return render()


def of(kind, objects):
    return [each for each in objects if each["kind"] == kind]


def test_the_example_passes_lint_and_reaches_the_pods_as_it_was_written(tmp_path):
    run(tool("helm"), "lint", "--strict", CHART, *EXAMPLE)
    output = run(tool("helm"), "template", CHART, "--show-only=templates/site.yaml", *EXAMPLE)
    site = tmp_path / "site.yaml"
    site.write_text(yaml.safe_load(output)["data"]["site.yaml"])
    assert site.read_text() == (HELM / "example-site.yaml").read_text()
    check_site(site)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "racks: [{name: 007, nodes: on}]",
        "server:\r\n  max_backlog_mib: 2000000\r\n# Ours.\n\n  tokens:\n"
        "    ours: {file: t, rights: [read]}\nracks:\n- {name: 007}\n",
        '{"server": {"token_file": "t"}, "racks": [{"name": "007"}]}',
        "racks: [{name: r1}]\n---\n",
    ],
)
def test_the_chart_s_tokens_and_address_are_all_that_it_adds_to_a_site_file(tmp_path, text):
    given, made = tmp_path / "given.yaml", tmp_path / "made.yaml"
    given.write_text(text)
    flags = "--show-only=templates/site.yaml", f"--set-file=site={given}"
    output = run(tool("helm"), "template", CHART, *flags)
    made.write_text(yaml.safe_load(output)["data"]["site.yaml"])
    given.write_text(text.removesuffix("---\n"))
    site = load_site(made).model_dump()
    for key in ("operator", "prometheus", "nodes", "plant"):
        del site["server"]["tokens"][f"helm-{key}"]
    site["server"]["url"] = None
    assert site == load_site(given).model_dump()


def test_an_agent_that_reads_no_kernel_log_is_not_privileged():
    rendered = pods(render(agent=AGENT | {"disabled": ["kmsg"]}))
    for name in ("agent", "standby"):
        context = rendered[name]["spec"]["containers"][0]["securityContext"]
        assert "privileged" not in context and context["capabilities"] == {"drop": ["ALL"]}


def test_one_pod_runs_until_the_site_has_both_kafka_and_clickhouse(example):
    assert set(pods(example)) == {*ROLES, "agent", "standby", "poller"}
    assert not of("PersistentVolumeClaim", example)
    alone = render("--set=persistence.existingClaim=ours", store=None)
    assert set(pods(alone)) == {"server", "agent", "standby", "poller"}
    assert not of("PersistentVolumeClaim", alone)
    spec = pods(alone)["server"]["spec"]
    assert spec["volumes"][-1]["persistentVolumeClaim"] == {"claimName": "ours"}
    assert spec["serviceAccountName"] == "rw-controller"
    assert secrets(pods(alone)["server"]) == secrets(pods(example)["controller"])


def test_a_site_with_no_token_for_its_agents_gets_the_chart_s():
    agent = {"federate": ["some"]}
    objects = render("--set=tokens.enabled=true,tokens.existingSecret=ours", agent=agent)
    assert not of("Secret", objects)
    for name, key in (("agent", "nodes"), ("standby", "nodes"), ("poller", "plant")):
        variables = {
            each["name"]: each for each in pods(objects)[name]["spec"]["containers"][0]["env"]
        }
        assert variables["RACKWATCH_TOKEN"]["valueFrom"]["secretKeyRef"] == {
            "name": "ours",
            "key": key,
        }
    tokens = yaml.safe_load(of("ConfigMap", objects)[0]["data"]["site.yaml"])["server"]["tokens"]
    assert tokens.items() > SITE["server"]["tokens"].items()
    assert tokens["helm-plant"]["speaks_for"] == "all"


def test_the_role_follows_the_scheduler_s_settings():
    def rules(objects):
        return [each["rules"] for each in objects if each["kind"] == "ClusterRole"]

    shipped = yaml.safe_load_all((DEPLOY / "kubernetes" / "rbac.yaml").read_text())
    evicting = rules(shipped)
    assert rules(render(scheduler=KUBERNETES | {"evict": True})) == evicting
    several = {"a": KUBERNETES, "b": KUBERNETES | {"evict": True}, "c": {"type": "slurm"}}
    assert rules(render(scheduler=None, schedulers=several)) == evicting
    elsewhere = {"b": several["b"] | {"kubeconfig": "other"}, "c": several["c"]}
    assert rules(render(scheduler=None, schedulers=elsewhere)) == []


def test_jobs_and_evictions_are_granted_only_to_a_site_that_repairs_with_them(example):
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
    assert of("Role", example + render(actions={"run_on_node": {"type": "ssh"}})) == []


def test_a_scheduler_s_own_way_to_its_nodes_replaces_the_site_s():
    def namespaces(**schedulers):
        objects = render(scheduler=None, schedulers=schedulers, actions={"run_on_node": job})
        return [role["metadata"]["namespace"] for role in of("Role", objects)]

    job = {"type": "kubernetes", "image": "agent"}
    own = KUBERNETES | {"run_on_node": job | {"namespace": "own"}}
    assert namespaces(a=KUBERNETES, b=own, c=own) == ["own", "rackwatch"]
    assert namespaces(a=KUBERNETES | {"run_on_node": {"type": "ssh"}}) == []


def test_every_role_and_every_shared_source_runs(example):
    given = {name: options(pod) for name, pod in pods(example).items()}
    assert {name: list(given[name]["role"]) for name in ROLES} == {r: [r] for r in ROLES}
    assert {Path(each["config"]) for each in given.values()} == {Path("/etc/rackwatch/site.yaml")}
    assert list(given["poller"]["source"]) == ["redfish"]
    assert not given["agent"]["source"]
    shared = {name: ["some"] for name, kind in BUILT_IN.items() if kind.shared}
    assert set(options(pods(render(agent=AGENT | shared))["poller"])["source"]) == set(shared)


def test_a_pod_gets_only_its_own_secrets(example):
    assert {name: secrets(pod) for name, pod in pods(example).items()} == {
        **{role: {"ca", "kafka", "tls", "service"} for role in ROLES},
        "controller": {"ca", "kafka", "tls", "service", "pagers"},
        "poller": {"ca", "plant", "bmcs"},
        "agent": {"ca", "nodes"},
        "standby": {"ca", "nodes"},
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


def test_a_network_policy_comes_with_the_first_peer(example):
    assert len(of("NetworkPolicy", example)) == 2
    assert len(of("NetworkPolicy", render("--set-json=allowFrom=[]"))) == 2
    assert not of("NetworkPolicy", render("--set-json=allowFrom=[],agent.networks=[]"))


@pytest.mark.parametrize(
    ("change", "restarted"),
    [
        ({"actions": {"mode": "auto"}}, set()),
        ({"racks": []}, set()),
        ({"agent": SITE["agent"] | {"redfish": ["another"]}}, {"poller"}),
        ({"kernel_patterns": ["another"]}, {"agent", "standby"}),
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
        (["--set=site=a: b: c"], {}, "not YAML"),
        (["--set=ingress.enabled=true"], {}, "set ingress.hosts"),
        (["--set=serviceMonitor.enabled=true"], {}, "set serviceMonitor.tokenSecret"),
        (["--set=images.service="], {}, "set images.service"),
        (["--set=roles.wirter.replicas=1"], {}, "wirter"),
        ([], {"kafka": None, "agent": {"to": "kafka"}}, "needs kafka.brokers"),
        ([], {"server": None}, "needs server.tokens"),
        ([], {"agent": None}, "needs agent.token_file"),
        (["--set-json=agent.networks=[]"], {}, "set agent.networks"),
    ],
)
def test_a_mistake_is_explained(flags, sections, message):
    result = template(*flags, **sections)
    assert result.returncode and message in result.stderr


@pytest.mark.parametrize(
    ("flags", "url"),
    [
        ([], "http://rw-api.watch.svc:8460"),
        (["--set=ingress.enabled=true,ingress.hosts={rw.example}"], "http://rw.example"),
    ],
)
def test_pages_link_to_where_the_service_is_reached(flags, url):
    command = [tool("helm"), "template", "rw", CHART, "--namespace=watch", *flags]
    site = yaml.safe_load(run(*command, "--show-only=templates/site.yaml"))["data"]["site.yaml"]
    assert yaml.safe_load(site)["server"]["url"] == url
