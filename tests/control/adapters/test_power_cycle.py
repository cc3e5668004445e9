"""The power cycle, against a stand-in for a BMC on loopback."""

import json

import pytest

from rackwatch.core.errors import InputError
from tests.collectors import test_redfish
from tests.collectors.endpoints import web_server
from tests.collectors.test_redfish import V1
from tests.control.adapters.making import adapters, perform
from tests.services import free_ports

USUAL = ["On", "ForceOff", "GracefulRestart", "ForceRestart", "PowerCycle"]


class Tray(test_redfish.Bmc):
    def __init__(self):
        super().__init__()
        self.resets, self.answer = [], lambda: (204, "")

    def add_system(self, name, allowed=USUAL, inline=True, **more):
        path = f"/Systems/{name}"
        action = {"target": f"{V1}{path}/Actions/ComputerSystem.Reset"}
        if inline:
            action["ResetType@Redfish.AllowableValues"] = allowed
        else:
            action["@Redfish.ActionInfo"] = f"{V1}{path}/ResetActionInfo"
            parameter = {"Name": "ResetType", "AllowableValues": allowed}
            self.tree[f"{path}/ResetActionInfo"] = {"Parameters": [parameter]}
        self.add(path, {"PowerState": "On", "Actions": {"#ComputerSystem.Reset": action}} | more)
        return action

    def __call__(self, request):
        if not request.path.endswith(".Reset"):
            return super().__call__(request)
        assert request.headers["x-auth-token"] in self.sessions
        self.resets.append((request.path.split("/")[4], json.loads(request.body)["ResetType"]))
        return self.answer()


@pytest.fixture
def tray():
    tray = Tray()
    tray.password = "s3cret"
    with web_server(tray) as tray.url:
        yield tray


@pytest.fixture
def cycle(tray, tmp_path):
    (tmp_path / "password").write_text("s3cret")
    usual = {"url": tray.url, "nodes": "n1", "user": "watch", "password_file": "password"}

    def run(node="n1", **changes):
        return perform(adapters(tmp_path, repair={"bmcs": [usual | changes]}), "power_cycle", node)

    return run


@pytest.mark.parametrize("inline", [True, False])
@pytest.mark.parametrize(
    ("allowed", "power", "chosen"),
    [
        (USUAL, "On", "PowerCycle"),
        (["On", "ForceRestart", "FullPowerCycle"], "On", "ForceRestart"),
        (USUAL, "Off", "On"),
        (None, "On", "ForceRestart"),
    ],
)
def test_the_host_is_cycled_once_and_not_its_baseboard(tray, cycle, inline, allowed, power, chosen):
    tray.add_system("HGX_Baseboard_0")
    tray.add_system("Bluefield", SystemType="DPU")
    tray.add_system("System_0", allowed, inline, PowerState=power)
    assert cycle().ending == "done"
    assert (tray.resets, tray.sessions) == ([("System_0", chosen)], set())


def test_of_several_hosts_only_the_named_one_is_cycled(tray, cycle):
    for name in ("n1", "n2"):
        tray.add_system(name)
    assert "set `system`" in cycle().detail
    assert cycle(system="n3").ending == "no_way"
    del tray.tree["/Systems/n1"]  # One that cannot be read might be the host.
    assert (cycle().ending, tray.resets) == ("no_way", [])
    assert cycle("n2", nodes=[], system="{node}").ending == "done"
    assert tray.resets == [("n2", "PowerCycle")]


def test_with_no_way_nothing_is_posted(tray, cycle):
    action = tray.add_system("1", allowed=["GracefulRestart"])
    assert "allows neither" in cycle().detail
    action |= {"ResetType@Redfish.AllowableValues": USUAL}
    assert cycle("n2").ending == cycle("../n1", nodes=[], system="{node}").ending == "no_way"
    action["target"] = f"http://127.0.0.1:{free_ports(1)[0]}/Other.Reset"
    assert (cycle().ending, tray.resets) == ("no_way", [])


def test_a_wrong_password_is_tried_once_and_a_bmc_that_is_away_again(tray, cycle):
    tray.add_system("1")
    assert cycle(url=f"http://127.0.0.1:{free_ports(1)[0]}").ending == "not_run"
    tray.password = "another"
    assert (cycle().ending, tray.logins) == ("no_way", 1)
    tray.password, tray.special[""] = "s3cret", lambda: (503, "")
    assert (cycle().ending, tray.resets) == ("not_run", [])


@pytest.mark.parametrize(
    ("reply", "ending"),
    [
        ((202, {}), "done"),
        ((400, {"error": {}}), "failed"),
        ((401, {}), "failed"),
        ((307, "", {"Location": f"{V1}/Systems/1/Again.Reset"}), "failed"),
        ((500, ""), "unknown"),
        ((200, "", {"Content-Length": 9, "Connection": "close"}), "unknown"),
    ],
)
def test_whatever_the_answer_it_posts_once(tray, cycle, reply, ending):
    tray.add_system("1")
    tray.answer = lambda: reply
    assert (cycle().ending, len(tray.resets)) == (ending, 1)


@pytest.mark.parametrize(
    "entry",
    [
        {"url": "https://bmc.example"},
        {"url": "https://bmc.example", "nodes": "n[1-2]"},
        {"url": "https://proxy.example/{node}"},
    ],
)
def test_an_entry_must_tell_its_nodes_apart(entry):
    with pytest.raises(InputError, match="one system for every node"):
        adapters(repair={"bmcs": [entry]})


def entries(*rows):
    return [{"url": f"https://{host}", "nodes": n, "system": system} for host, n, system in rows]


@pytest.mark.parametrize(
    ("rows", "problem"),
    [
        ([("a", "n1", None), ("A:443/redfish", "n2", None)], "n1 and n2"),
        ([("a", "n1", "1"), ("a", "n2", None)], "n1 and n2"),
        ([("a", "n1", None), ("a", "n2", "1")], "n1 and n2"),
        ([("a", "n1", "1"), ("a", "n2", "1")], "n1 and n2"),
        ([("{node}-bmc", [], None), ("n2-bmc", "n1", None)], "n1 and n2"),
        ([("a", "n1", None), ("b", "n1", None)], "under two entries"),
        ([("{node}.a", [], None), ("{node}.b", [], None)], "only one entry"),
    ],
)
def test_two_entries_may_not_lead_to_one_system(rows, problem):
    with pytest.raises(InputError, match=problem):
        adapters(repair={"bmcs": entries(*rows)})


def test_a_chassis_may_have_a_system_for_each_node_beside_an_entry_for_the_rest():
    bmcs = entries(
        ("a", "n1", "1"), ("a", "n2", "2"), ("{node}-bmc", [], None), ("n3-bmc", "n3", "1")
    )
    assert "power_cycle" in adapters(repair={"bmcs": bmcs}).performers["default"]
