"""`rackwatch init`, against a real Prometheus, Slurm and kube-apiserver."""

import json
import re
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
import yaml
from typer.testing import CliRunner

from rackwatch.cli.init import address, fleet
from rackwatch.cli.init.prometheus import Survey
from rackwatch.cli.init.schedulers import Cluster
from rackwatch.cli.init.site_file import site_file
from rackwatch.cli.main import build_app
from rackwatch.cli.topology.found import Node
from rackwatch.core.errors import InputError, UnavailableError
from rackwatch.core.settings.base import parse, read_yaml
from rackwatch.core.settings.site import Site
from rackwatch.core.topology import Topology
from rackwatch.models.registry import load_site
from tests.services import free_ports
from tests.services.daemons import answers, program
from tests.services.kubernetes import KubernetesCluster, _certify
from tests.services.prometheus import PrometheusServer
from tests.services.slurm import slurm_cluster
from tests.support.serving import eventually

H100 = "NVIDIA H100 80GB HBM3"
ODD_MODEL = "T4\nactions: {mode: auto}\u2028kafka: \x1b[2J"
ALERTMANAGER = f"127.0.0.1:{free_ports(1)[0]}"  # Nothing listens there.
PASSWORD_HASH = "$2b$04$RvryfLF9bKhxmAyJemOoBuZv36snxOyvPZG4XVB813FdrZzzMvMJq"  # Of "sesame".


def dcgm(host, gpus, model, *more):
    names = ("GPU_TEMP", "POWER_USAGE", "SM_CLOCK", "GPU_UTIL", *more)
    model = model.replace("\n", "\\n")
    return "".join(
        f'DCGM_FI_DEV_{name}{{gpu="{gpu}",UUID="GPU-{host}-{gpu}",Hostname="{host}",'
        f'modelName="{model}"}} 40\n'
        for name in names
        for gpu in range(gpus)
    )


# By instance: the target's labels, and its page.
TARGETS = {
    "a:9400": ({"rack": "r1"}, dcgm("N1.example.org", 8, H100, "ECC_DBE_VOL_TOTAL")),
    "b:9400": ({"rack": "r1"}, dcgm("n2", 7, H100, "ECC_DBE_VOL_TOTAL")),
    "c:9400": ({"rack": "007", "node": "ip-3"}, dcgm("tray3", 4, "NVIDIA GB200")),
    "d:9400": ({}, dcgm("odd", 1, ODD_MODEL) + dcgm("x[1-9]", 1, "T4")),
    "e:5000": (
        {},
        'gpu_junction_temperature{gpu_id="0",hostname="mi1",card_model="MI300X"} 50\n'
        "gpu_operator_reconciliation_total 3\n",
    ),
    "f:9100": (
        {},
        'node_uname_info{nodename="login"} 1\nnode_cpu_seconds_total{cpu="0",mode="idle"} 9\n'
        'node_edac_uncorrectable_errors_total{controller="0"} 0\n',
    ),
}


class Handler(BaseHTTPRequestHandler):
    """The exporters, and under /mimir a front for Prometheus that has tenants and only queries."""

    def do_GET(self):
        status, body = 200, b""
        if not self.path.startswith("/mimir/"):
            body = TARGETS[self.path[1:]][1].encode()
        elif self.headers["X-Scope-OrgID"] != "gpus":
            status = 401
        elif not re.match(r"/mimir/api/v1/(query|label)", self.path):
            status = 404
        else:
            url = self.server.prometheus_url + self.path.removeprefix("/mimir")
            body = self.server.http.get(url).content
        self.send_response(status)
        self.send_header("Content-Type", "text/plain; version=0.0.4")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def front():
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server,
        httpx.Client(trust_env=False) as server.http,
    ):
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        server.address = f"127.0.0.1:{server.server_port}"
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def started(front, tmp_path_factory):
    targets = [
        {
            "targets": [front.address],
            "labels": {"instance": at, "__metrics_path__": f"/{at}", **own},
        }
        for at, (own, _) in TARGETS.items()
    ]
    alertmanager = {"path_prefix": "/am", "static_configs": [{"targets": [ALERTMANAGER]}]}
    config = {
        "global": {"scrape_interval": "500ms", "external_labels": {"cluster": "east"}},
        "alerting": {"alertmanagers": [alertmanager]},
        "scrape_configs": [{"job_name": "gpus", "static_configs": targets}],
    }
    with PrometheusServer(tmp_path_factory.mktemp("prometheus"), config) as server:
        front.prometheus_url = server.url
        yield server


@pytest.fixture(scope="module")
def prometheus(started):
    eventually(lambda: len(started.query("sum_over_time(up[1m]) >= 3")) == len(TARGETS))
    eventually(lambda: started.ask("alertmanagers")["data"]["activeAlertmanagers"])
    return started


@pytest.fixture
def init(tmp_path):
    """Runs it into the test's folder, and returns what it printed, as one line."""

    def init(*arguments):
        words = ["init", "--output", *map(str, (tmp_path, *arguments))]
        done = CliRunner().invoke(build_app(["init"]), words, catch_exceptions=False)
        assert done.exit_code == 0, done.output
        init.site = load_site(tmp_path / "site.yaml")
        return " ".join(done.output.split())

    return init


def profile_gpus(site, node):
    topology = Topology(site)
    layers = topology.rule_layers(topology.place(node, "host"))
    return next(
        (each["node.inventory"]["gpus"] for each in layers if "node.inventory" in each), None
    )


def checked_lines(directory):
    file = directory / "prometheus-lines.yml"
    done = subprocess.run([program("promtool"), "check", "config", file], capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return {heading: entry for heading, [entry] in yaml.safe_load(file.read_text()).items()}


def test_slurm_and_kubernetes_beside_prometheus(started, init, request, tmp_path_factory):
    """It is first, since these start in the seconds that Prometheus takes to find its targets."""
    with slurm_cluster() as slurm, KubernetesCluster(tmp_path_factory.mktemp("k8s")) as kubernetes:
        kubernetes.add_node("ip-3", labels={"nvidia.com/gpu.product": "NVIDIA-GB200"})
        kubernetes.add_node("k4", labels={"acme.io/cabinet": "r4"})
        kubernetes.add_node("control", gpus=None)
        prometheus = request.getfixturevalue("prometheus")
        flags = "--slurm-conf", slurm.conf_file, "--kubeconfig", kubernetes.kubeconfig
        said = init("--prometheus", prometheus.url, *flags, "--label", "rack=acme.io/cabinet")
        kubernetes.http.close()
    site = init.site
    assert {rack.name: (rack.scheduler, *rack.nodes) for rack in site.racks} == {
        "007": ("kubernetes", "tray3"),
        "r1": ("slurm", "N1.example.org", "n2"),
        "r4": ("kubernetes", "k4"),
        "rack-of-n3": ("slurm", "n3"),
    }
    assert site.scheduler_names == {"N1.example.org": "n1", "tray3": "ip-3"}
    assert site.schedulers["slurm"].conf_file == slurm.conf_file
    assert site.schedulers["kubernetes"].context == "test"
    assert "Slurm: 3 nodes with 3 GPUs. Kubernetes: 2 nodes with 8 GPUs." in said
    assert "no GPU series of k4,n3" in said


def test_a_prometheus_gives_racks_profiles_and_a_pager(prometheus, init, tmp_path):
    said = init("--prometheus", prometheus.url)
    site = init.site
    assert "6 nodes with 22 GPUs, scraped every 0.5 s" in said
    assert {rack.name: rack.nodes for rack in site.racks} == {
        "007": ("tray3",),
        "r1": ("N1.example.org", "n2"),
    }
    counts = [profile_gpus(site, node) for node in ("N1.example.org", "n2", "tray3", "mi1", "new")]
    assert counts == [8, None, None, None, None]
    assert "show 8, but n2 fewer" in said and "`profile: gb200-nvl72`" in said
    pager = site.pagers["alertmanager"]
    assert (pager.urls, pager.labels) == ((f"http://{ALERTMANAGER}/am",), {"cluster": "east"})
    assert site.server.listen == "127.0.0.1:8460" and not list(tmp_path.glob("*.token"))
    assert "hosts that show no GPU: login." in said


def test_labels_stay_text(prometheus, init, tmp_path):
    said = init("--prometheus", prometheus.url)
    assert "1 x T4 actions: {mode: auto} kafka: [2J" in said and "such as 'x[1-9]'" in said
    assert set(read_yaml(tmp_path / "site.yaml")) == {
        "racks",
        "nodes",
        "actions",
        "pagers",
        "server",
        "agent",
    }
    assert init.site.actions.mode == init.site.actions.repair.mode == "observe"


def test_what_will_be_blind_names_the_counter_and_the_nodes(prometheus, init, tmp_path):
    init("--prometheus", prometheus.url)
    parts = re.split(r"\n(?=\S)", (tmp_path / "blind.txt").read_text())
    blind = " ".join(" ".join(part.split()) for part in parts if part.startswith("Blind"))
    assert "DCGM_FI_DEV_ECC_DBE_VOL_TOTAL, for gpu.ecc on tray3,x[1-9],odd " in blind
    assert "- ecc_uncorrected_total, for gpu.ecc on mi1 " in blind
    assert "for host.* and network ports on N1.example.org," in blind
    assert "DCGM_FI_DEV_ROW_REMAP_FAILURE, for gpu.row_remap on N1.example.org,n2," in blind
    assert "the kernel log, for gpu.driver_failure, kernel.log" in blind
    assert "coolant.leak" in blind and "node_infiniband_state_id" in blind
    assert "gpu.overheating" not in blind and "host.errors" not in blind


def test_the_lines_keep_what_is_judged_now_or_may_come(prometheus, init, tmp_path):
    said = init("--prometheus", prometheus.url)
    lines = checked_lines(tmp_path)
    assert lines["remote_write"]["url"] == "http://127.0.0.1:8460/api/v1/write"
    assert lines["remote_read"]["read_recent"] and "You have `scrape_configs` already" in said
    pattern = lines["remote_write"]["write_relabel_configs"][0]["regex"]
    query = {"match[]": f"{{__name__=~{json.dumps(pattern)}}}"}
    kept = prometheus.ask("label/__name__/values", **query)["data"]
    assert [name for name in kept if not name.startswith("DCGM_")] == [
        "gpu_junction_temperature",
        "node_edac_uncorrectable_errors_total",
        "node_uname_info",
    ]
    later = "DCGM_FI_DEV_XID_ERRORS node_boot_time_seconds node_md_disks node_md_disks_required"
    assert all(re.fullmatch(pattern, name) for name in later.split())


def test_other_hosts_get_tokens_that_are_private_and_last(prometheus, init, tmp_path):
    flags = "--prometheus", prometheus.url, "--url", "https://watch.invalid:8443/rw"
    said = init(*flags)
    tokens = {name: each.file.read_text() for name, each in init.site.server.tokens.items()}
    assert len(set(tokens.values())) == 3
    assert {file.stat().st_mode & 0o777 for file in tmp_path.glob("*.token")} == {0o600}
    shown = said + "".join(f.read_text() for f in tmp_path.iterdir() if f.suffix != ".token")
    assert not any(token.strip() in shown for token in tokens.values())
    own = init.site.server.tokens["prometheus"]
    lines = checked_lines(tmp_path)
    assert {each["authorization"]["credentials_file"] for each in lines.values()} == {own.file.name}
    assert own.rights == ("ingest", "read") and init.site.server.listen == "0.0.0.0:8443"
    assert lines["scrape_configs"]["metrics_path"] == "/rw/metrics"

    (tmp_path / "site.yaml").write_text("# Mine")
    with pytest.raises(InputError, match=r"would replace .*site.yaml.*--force"):
        init(*flags)
    assert (tmp_path / "site.yaml").read_text() == "# Mine"
    assert "keeps its token" in init(*flags, "--force")
    assert {name: t.file.read_text() for name, t in init.site.server.tokens.items()} == tokens


@pytest.mark.parametrize(
    ("listen", "url", "own_host", "expected"),
    [
        (None, None, "127.0.0.1", ("127.0.0.1:8460", "http://127.0.0.1:8460", False)),
        (None, None, "192.0.2.7", ("192.0.2.7:8460", "http://192.0.2.7:8460", True)),
        (None, None, "2001:db8::7", ("[2001:db8::7]:8460", "http://[2001:db8::7]:8460", True)),
        (":9000", None, "192.0.2.7", (":9000", "http://192.0.2.7:9000", True)),
        ("127.0.0.1:1", "https://w.invalid/", "", ("127.0.0.1:1", "https://w.invalid", True)),
    ],
)
def test_the_address_is_the_one_that_faces_prometheus(listen, url, own_host, expected):
    chosen = address.choose(listen, url, own_host, lambda _: None)
    assert (*chosen, chosen.needs_tokens) == expected


def test_a_tenant_of_a_server_that_only_answers_queries(prometheus, front, init, tmp_path):
    url = f"http://{front.address}/mimir"
    with pytest.raises(InputError, match="X-Scope-OrgID"):
        init("--prometheus", url)
    entry = {"url": url, "headers": {"X-Scope-OrgID": "gpus"}, "match": ['{rack="r1"}']}
    (login := tmp_path / "login.yaml").write_text(json.dumps({"agent": {"federate": [entry]}}))
    said = init("--prometheus", url, "--config", login)
    assert "2 nodes with 15 GPUs, scraped every 0.5 s" in said
    assert "nobody is paged" in said and not init.site.pagers


class Guarded(PrometheusServer):
    def wait_until(self, _):
        with httpx.Client(verify=False, auth=("ada", "sesame"), trust_env=False) as http:
            super().wait_until(lambda: answers(http, f"{self.outer_url}/-/ready"))

    @property
    def outer_url(self):
        return f"{self.url.replace('http', 'https')}/prom"


def test_a_login_a_private_ca_a_prefix_and_no_gpus(init, tmp_path):
    key = _certify(certificate := tmp_path / "ca.crt", "/CN=test")
    tls = {"cert_file": str(certificate), "key_file": str(key)}
    web = {"tls_server_config": tls, "basic_auth_users": {"ada": PASSWORD_HASH}}
    (tmp_path / "web.yml").write_text(json.dumps(web))
    (tmp_path / "password").write_text("sesame\n")
    flags = f"--web.config.file={tmp_path}/web.yml", "--web.route-prefix=/prom"
    config = {
        "remote_read": [{"name": "rackwatch", "url": "http://127.0.0.1:1", "read_recent": True}]
    }
    with Guarded(tmp_path / "prometheus", config, *flags) as server:
        entry = {
            "url": server.outer_url,
            "user": "ada",
            "password_file": "password",
            "ca_file": "ca.crt",
        }
        (login := tmp_path / "login.yaml").write_text(json.dumps({"agent": {"federate": [entry]}}))
        with pytest.raises(UnavailableError, match="CERTIFICATE_VERIFY_FAILED"):
            init("--prometheus", server.outer_url)
        assert not (tmp_path / "site.yaml").exists()
        said = init("--prometheus", server.outer_url, "--config", login)
    assert "no GPU will be judged" in said and "sesame" not in said
    assert "replaces the entry `rackwatch`" in said and "partial" not in said
    assert "DCGM_.+" in checked_lines(tmp_path)["remote_write"]["write_relabel_configs"][0]["regex"]


def joined(ours, *clusters):
    survey, notes = Survey("http://127.0.0.1:1", nodes=ours), []
    clusters = [Cluster({"type": name}, nodes) for name, nodes in clusters]
    machines = fleet.join(survey, clusters, notes.append)
    where = address.Address("127.0.0.1:1", "http://127.0.0.1:1")
    text = site_file(machines, survey, clusters, where, notes)[1]
    return parse(Site, yaml.safe_load(text)), " ".join(notes)


def test_only_a_sure_sign_pairs_two_names():
    ours = [
        Node(name, addresses={at})
        for name, at in {
            "a": "192.0.2.1",
            "b": "192.0.2.2",
            "c": "192.0.2.2",
            "d": "127.0.0.1",
            "n5.x.org": "",
            "n5.y.org": "",
        }.items()
    ]
    theirs = [
        Node(name, name, addresses={at})
        for name, at in {"n1": "192.0.2.1", "n2": "192.0.2.2", "n4": "127.0.0.1", "n5": ""}.items()
    ]
    site, notes = joined(ours, ("slurm", theirs))
    assert site.scheduler_names == {"a": "n1"} and site.scheduler.type == "slurm"
    assert "No scheduler has a GPU node for n5.x.org,n5.y.org,b,c,d," in notes


def test_labels_that_disagree_still_give_a_site_file():
    ours = [Node(f"n{i}", rack="r1", cdu=f"cdu{i}") for i in (1, 2, 3)] + [Node("n4", rack="n1")]
    slurm, kubernetes = (
        [Node(name, name) for name in names] for names in (["n1", "n2"], ["n2", "n3"])
    )
    site, notes = joined(ours, ("slurm", slurm), ("kubernetes", kubernetes))
    assert [(rack.name, rack.scheduler, rack.cdu, *rack.nodes) for rack in site.racks] == [
        ("r1", "slurm", None, "n1", "n2"),
        ("r1-kubernetes", "kubernetes", None, "n3"),
    ]
    assert "cdu[1-3],n1" in notes and "in Kubernetes for n2" in notes


@pytest.mark.parametrize(
    ("model", "gpus", "expected"),
    [
        ("NVIDIA A100-SXM4-80GB", 8, 8),
        ("NVIDIA H200", 8, 8),
        ("NVIDIA B200", 8, 8),
        ("NVIDIA H200 NVL", 8, None),
        ("NVIDIA H100 PCIe", 8, None),
        (H100, 4, None),
        ("NVIDIA A100-SXM4-40GB", 16, None),
    ],
)
def test_a_profile_needs_a_whole_hgx_board(model, gpus, expected):
    assert profile_gpus(joined([Node("n1", gpus=gpus, model=model)])[0], "n1") == expected


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        ("", "say what to look at"),
        ("--prometheus localhost:1", "not an HTTP address"),
        ("--prometheus http://ada:sesame@127.0.0.1:1", "keep credentials out"),
        ("--prometheus http://127.0.0.1:1 --listen 8460", "give HOST:PORT"),
        ("--prometheus http://127.0.0.1:1 --url watch", "--url: not an HTTP address"),
        ("--kubeconfig absent", "no such file"),
        ("--context east", "say what to look at"),
    ],
)
def test_mistakes_write_nothing(init, tmp_path, flags, problem):
    with pytest.raises(InputError, match=problem):
        init(*flags.split())
    assert not list(tmp_path.iterdir())
