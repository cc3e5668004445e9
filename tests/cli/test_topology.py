import json
import random
import sys

import pytest
import yaml
from typer.testing import CliRunner

from rackwatch.cli.topology import slurm
from rackwatch.cli.topology.commands import command
from rackwatch.core import hostlist
from rackwatch.core.errors import InputError, UnavailableError
from rackwatch.core.hostlist import compact
from rackwatch.core.records import Inventory
from rackwatch.core.times import now_ms
from rackwatch.core.topology import Topology
from rackwatch.models.registry import load_site
from tests.support.serving import Serving, eventually, power, run_rackwatch

TREE = """\
SwitchName=leaf1 Level=0 LinkSpeed=1 Nodes=n[01-02],login
SwitchName=leaf2 Level=0 LinkSpeed=1 Nodes=n[03-04]
SwitchName=spine Level=1 LinkSpeed=1 Nodes=n[01-04],login Switches=leaf[1-2]
"""
NODES = """\
NodeName=n01 Arch=x86_64 CoresPerSocket=1
   Gres=gpu:h100:8(S:0-1)
   NodeAddr=10.0.0.1 NodeHostName=dgx-a.example.org Version=24.05.1
   Reason=moved from NodeName=n99 [root@2026-01-01T00:00:00]

NodeName=login CoresPerSocket=1
   Gres=(null)
   NodeAddr=login NodeHostName=login
"""
TREE_RACKS = [
    {"name": "leaf1", "nodes": "n02,dgx-a", "switch": "leaf1"},
    {"name": "leaf2", "nodes": "n[03-04]", "switch": "leaf2"},
]


@pytest.fixture
def run(tmp_path):
    """Imports texts, checks that the result is a valid site file, and returns it parsed."""

    def run(*texts, flags=(), config=None):
        arguments = list(flags)
        for number, text in enumerate(texts):
            arguments.append(file := tmp_path / f"input{number}")
            file.write_bytes(text if isinstance(text, bytes) else text.encode())
        if config is not None:
            arguments += ["--config", tmp_path / "old.yaml"]
            arguments[-1].write_text(config)
        done = CliRunner().invoke(command, ["import", *map(str, arguments)], catch_exceptions=False)
        (tmp_path / "new.yaml").write_text(done.stdout)
        run.topology = Topology(load_site(tmp_path / "new.yaml"))
        run.text, run.warnings = done.stdout, done.stderr
        return yaml.safe_load(done.stdout)

    return run


def test_compact_host_lists():
    assert compact(["n010", "n009", "n001", "n002", "n003", "spare"]) == "n[001-003,009-010],spare"
    assert compact(f"g{n}-ib0" for n in range(8, 12)) == "g[8-11]-ib0"
    draw = random.Random(1)
    for _ in range(200):
        names = {"".join(draw.choices("n-0019", k=draw.randint(1, 5))) for _ in range(30)}
        assert sorted(hostlist.expand(compact(names))) == sorted(names)


def test_slurms_tree_with_host_names(run):
    assert run(TREE, NODES) == {"racks": TREE_RACKS, "scheduler_names": {"dgx-a": "n01"}}
    assert (
        "dgx-a.example.org"
        in run(TREE, NODES, config="agent: {host_name: full}")["scheduler_names"]
    )


@pytest.mark.parametrize(
    ("gres", "expected"),
    [
        ("gpu:h100:8(S:0-1)", (8, "h100")),
        ("gpu:4,shard:32", (4, "")),
        ("gpu:a100:2(S:0),gpu:1g.10gb:7", (9, "a100 and 1g.10gb")),
        ("gpu", (1, "")),
    ],
)
def test_slurms_gpus_and_addresses(gres, expected):
    text = f"NodeName=n[1-2] NodeAddr=192.0.2.[7-8] Gres={gres}"
    node = slurm.read([("slurm.conf", text)], True, print)[1]
    assert (node.gpus, node.model, node.addresses) == (*expected, {"192.0.2.8"})


def test_slurms_blocks(run):
    shown = (
        "BlockName=b1 BlockIndex=0 Nodes=n[01-18] BlockSize=18\n"
        "BlockName=b2 BlockIndex=1 Nodes=n[19-36] BlockSize=18\n"
        "AggregatedBlock=b1,b2 BlockIndex=2 Nodes=n[01-36] BlockSize=36\n"
    )
    written = "# Ours\nblockname=b1 \\\n nodes=n[01-18]\nBlockName = b2 Nodes=n[19-36] # New\n"
    written += "BlockSizes=18"
    racks = [{"name": "b1", "nodes": "n[01-18]"}, {"name": "b2", "nodes": "n[19-36]"}]
    assert run(shown) == run(written) == {"racks": racks}
    placed = "racks: [{name: r1, nodes: 'n[01-09]'}, {name: r2, nodes: 'n[10-18]'}]"
    assert [rack.get("domain") for rack in run(shown, config=placed)["racks"]] == ["b1", "b1", None]


def test_slurm_conf_rails_and_shared_hosts(run):
    found = run(
        "SwitchName=a Nodes=n[1-4]\nSwitchName=b Nodes=n[1-4]\nInclude more.conf\n",
        "NodeName=DEFAULT Gres=gpu:4\nNodeName=n[1-2] NodeHostname=h[7-8]\n"
        "NodeName=n[3-4] NodeHostname=localhost\n",
    )
    assert found == {
        "racks": [{"name": "a", "nodes": "h[7-8],n[3-4]"}],
        "scheduler_names": {"h7": "n1", "h8": "n2"},
    }
    assert "more.conf" in run.warnings and "'localhost'" in run.warnings


def kubernetes_nodes():
    def node(name, host, labels, gpus=True):
        status = {"addresses": [{"type": "Hostname", "address": host}]}
        status["capacity"] = {"cpu": "8"} | ({"nvidia.com/gpu": "4"} if gpus else {})
        return {"kind": "Node", "metadata": {"name": name, "labels": labels}, "status": status}

    clique = {"nvidia.com/gpu.clique": "c0ffee.1", "acme.io/cabinet": "007", "acme.io/rail0": "s0"}
    leaf = "network.topology.nvidia.com/leaf"
    items = [
        node("gb1.internal", "gb1.internal", clique | {leaf: "s1"}),
        node("gb2", "gb2", clique | {leaf: "s2"}),
        node("gb3", "gb3", None),
        node("control", "control", {"acme.io/cabinet": "1"}, gpus=False),
    ]
    return json.dumps({"kind": "List", "items": items})


def test_kubernetes_labels(run):
    assert run(kubernetes_nodes()) == {
        "racks": [{"name": "c0ffee.1", "nodes": "gb[1-2]"}],
        "nodes": [{"name": "gb1", "switch": "s1"}, {"name": "gb2", "switch": "s2"}],
        "scheduler_names": {"gb1": "gb1.internal"},
    }
    assert "no rack is known for gb3" in run.warnings
    labels = ["rack=acme.io/cabinet", "rail:mlx5_0=acme.io/rail0", "cdu=acme.io/typo"]
    found = run(kubernetes_nodes(), flags=[f"--label={each}" for each in labels])
    assert found["racks"] == [{"name": "007", "nodes": "gb[1-2]", "domain": "c0ffee.1"}]
    assert run.topology.place("gb1/mlx5_0:1", "link").switch == "s0"
    assert "no node has the label acme.io/typo" in run.warnings


def test_running_the_schedulers_commands(run, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match="save its output"):
        run(flags=["--from", "slurm"])
    outputs = {"topology": TREE, "nodes": NODES, "json": kubernetes_nodes()}
    for name in ("scontrol", "kubectl"):
        script = f"#!{sys.executable}\nimport sys\nprint({outputs!r}[sys.argv[-1]])"
        (tmp_path / name).write_text(script)
        (tmp_path / name).chmod(0o700)
    assert run(flags=["--from", "slurm"])["racks"] == TREE_RACKS
    assert run(flags=["--from", "kubernetes"]) == run(kubernetes_nodes())
    (tmp_path / "kubectl").write_text(f"#!{sys.executable}\nraise SystemExit('forbidden')")
    with pytest.raises(UnavailableError, match="failed: forbidden"):
        run(flags=["--from", "kubernetes"])


TABLE = """\
node,rack,cdu,switch,state,scheduler_name,rail:mlx5_0
n[1-2,4],r1,cdu1,leaf1,,,
n3,r1,cdu1,leaf1,Retired,old3,
n5,r2,,leaf2,,,rail0
n6,r2,,leaf3,commissioning,,
"""


def as_saved():
    yield TABLE
    yield TABLE.replace("\n", "\r\n").encode("utf-16")
    yield "Cabling, hall 2\n\n" + TABLE.replace("node,rack", "Host Name, RACK") + ",,,,,,\n"
    for delimiter in ";\t":
        yield "\ufeff" + TABLE.replace(",", delimiter).replace(f"2{delimiter}4", "2,4")


@pytest.mark.parametrize("text", list(as_saved()))
def test_a_table(run, text):
    assert run(text) == {
        "racks": [
            {"name": "r1", "nodes": "n[1-4]", "cdu": "cdu1", "switch": "leaf1"},
            {"name": "r2", "nodes": "n[5-6]"},
        ],
        "nodes": [
            {"name": "n3", "state": "retired"},
            {"name": "n5", "switch": "leaf2", "rails": {"mlx5_0": "rail0"}},
            {"name": "n6", "state": "commissioning", "switch": "leaf3"},
        ],
        "scheduler_names": {"n3": "old3"},
    }


def test_a_list_of_cables(run):
    rows = "".join(f"n{n},mlx5_{rail},s{rail}\n" for n in (1, 2) for rail in (0, 1))
    rails = {"mlx5_0": "s0", "mlx5_1": "s1"}
    assert run("host,adapter,switch\n" + rows) == {"nodes": [{"name": "n[1-2]", "rails": rails}]}


def test_merging_keeps_what_it_does_not_know_and_can_be_repeated(run):
    old = """
    racks:
      - {name: r1, profile: gb200-nvl72, nodes: [n1, n5, keep], rules: {coolant.leak: {for_s: 1}}}
      - {name: r9, nodes: 'x[1-3]', cdu: cdu9}
    nodes:
      - {name: 'n[5-6]', state: retired, rules: {gpu.vanished: {for_s: 99}}}
    scheduler_names: {keep: kept}
    actions: {mode: approve}
    """
    merged = run(TABLE, config=old)
    topology = run.topology
    assert topology.racks["r1"].nodes == ("n1", "n2", "n3", "n4", "keep")
    assert topology.racks["r1"].profile == "gb200-nvl72" and topology.racks["r1"].rules
    assert merged["racks"][1] == {"name": "r9", "nodes": "x[1-3]", "cdu": "cdu9"}
    assert [topology.place(f"{n}/eth0", "link").switch for n in ("n1", "keep")] == ["leaf1", ""]
    assert [topology.is_active(node) for node in ("n4", "n5", "n6")] == [True, False, False]
    assert merged["nodes"][0] == {"name": "n[5-6]", "rules": {"gpu.vanished": {"for_s": 99}}}
    assert merged["scheduler_names"] == {"keep": "kept", "n3": "old3"}
    assert merged["actions"] == {"mode": "approve"}
    assert run(TABLE, config=run.text) == merged


@pytest.mark.parametrize(
    ("texts", "problem"),
    [
        (["node,rack\nn1,r1\nn1,r2\n"], "input0: line 3: n1 has the rack 'r2', but 'r1' above"),
        (["node,rack,cdu\nn1,r1,a\nn2,r1,b\n"], "r1 name several CDUs: a, b"),
        (["node,state\nn1,retierd\n"], "line 2: .*did you mean 'retired'"),
        (["node,rack\nn1,r1,extra\n"], "line 2: 3 cells under 2 headings"),
        (["node,rack\n,r1\n"], "line 2: the row names no node"),
        (["node,rack\nr1,r1\n"], "'r1' is already a rack"),
        (["node,rack\n"], "no node is listed"),
        ([""], "no node is listed"),
        (["a,b\n1,2\n"], "a CSV whose header has `node`"),
        (["\nSwitchName=s Nodes=n[1-\n"], "input0: line 2: the brackets"),
        (['{"items": [{"kind": "Pod"}]}'], "these are not nodes"),
        (['{"items": [\n{'], "input0: line 2"),
        ([TREE, TABLE], "several kinds"),
        ([bytes(range(256))], "not text"),
        ([], "name files"),
    ],
)
def test_mistakes_are_named(run, texts, problem):
    with pytest.raises(InputError, match=problem):
        run(*texts)


def test_check_against_a_running_service(tmp_path):
    site = tmp_path / "site.yaml"
    site.write_text(
        "racks: [{name: r1, nodes: 'n[1-6]'}]\nnodes: [{name: 'n6,old', state: retired}]\n"
    )
    with Serving(tmp_path, "--config", site) as service:
        service.send(
            *(power(node, [100]) for node in ("n1", "stray", "old", "labelled")),
            power("n2", [100], now_ms() - 3_600_000),
            Inventory(now_ms(), "labelled", rack="r2"),
            Inventory(now_ms() - 2 * 86_400_000, "n3"),
        )
        expected = {
            "expected": 5,
            "seen": 5,
            "unplaced": ["stray"],
            "never_seen": ["n4", "n5"],
            "not_seen_lately": ["n3"],
        }
        eventually(lambda: service.get("topology") == expected, 90)
        done = run_rackwatch("topology", "check", "--url", service.url)
    assert done.returncode == 0
    assert "their names (2): n[4-5]" in done.stdout and "(1): stray" in done.stdout
