import base64
import json
import threading
from contextlib import ExitStack, closing, suppress

import pytest

from rackwatch.collectors.setup import PartialError
from rackwatch.collectors.source import AbsentError
from rackwatch.core.errors import InputError, UnavailableError
from tests.collectors.endpoints import NOW, certificate, make, values, web_server
from tests.support.serving import eventually, run_rackwatch

V1 = "/redfish/v1"
CDU = "/ThermalEquipment/CDUs/1"
FLOOR = f"{CDU}/LeakDetection/LeakDetectors/Floor"
TRAY = f"{CDU}/LeakDetection/LeakDetectors/Tray"
OK = {"State": "Enabled", "Health": "OK"}
DRY = {"leak": 0, "leak_detector_failed": 0}
WET = {"leak": 1, "leak_detector_failed": 0}
FAILED = {"leak_detector_failed": 1}


def to(path):
    return {"@odata.id": V1 + path}


def reading(value):
    return {"Reading": value}


class Bmc:
    """A Redfish service. Its paths are below /redfish/v1."""

    def __init__(self):
        self.tree = {"": {"Id": "Root"}}
        self.asked = []
        self.password = None
        self.sessions = set()
        self.logins = 0
        self.special = {}  # Paths that a function answers.

    def add(self, path, document, listed=True):
        """Links it from its parents, as a member of a collection if `listed`."""
        self.tree[path] = self.tree.get(path, {}) | document
        parent, _, name = path.rpartition("/")
        if parent not in self.tree:
            self.add(parent, {"Members": []} if listed else {"Id": name}, listed=False)
        if listed:
            self.tree[parent].setdefault("Members", []).append(to(path))
        else:
            self.tree[parent][name] = to(path)

    def __call__(self, request):
        path = request.path.removeprefix(V1).rstrip("/")
        self.asked.append(path)
        if path in self.special:
            return self.special[path]()
        if request.method == "POST":
            self.logins += 1
            if json.loads(request.body) != {"UserName": "watch", "Password": self.password}:
                return 401, {"error": {}}
            self.sessions.add(token := f"token{self.logins}")
            place = f"{V1}/SessionService/Sessions/{token}"
            return 201, {}, {"X-Auth-Token": token, "Location": place}
        basic = "Basic " + base64.b64encode(f"watch:{self.password}".encode()).decode()
        known = request.headers.get("x-auth-token") in self.sessions
        if self.password and path and not known and request.headers.get("authorization") != basic:
            return 401, {"error": {}}
        if request.method == "DELETE":
            self.sessions.remove(path.rpartition("/")[2])
            return 200, {}
        return (200, self.tree[path]) if path in self.tree else (404, {"error": {}})


@pytest.fixture
def bmc():
    bmc = Bmc()
    with web_server(bmc) as bmc.url, ExitStack() as bmc.stack:
        yield bmc


def connector(flow, supply=25, **more):
    return {
        "Status": OK,
        "FlowLitersPerMinute": reading(flow),
        "SupplyTemperatureCelsius": reading(supply),
        **more,
    }


@pytest.fixture
def cdu(bmc):
    bmc.add(CDU, {"Status": OK})
    bmc.add(f"{CDU}/SecondaryCoolantConnectors/1", connector(80))
    bmc.add(f"{CDU}/PrimaryCoolantConnectors/1", connector(200, 12))
    bmc.add(f"{CDU}/Pumps/1", {"Status": OK, "PumpSpeedPercent": reading(60)})
    bmc.add(f"{CDU}/Pumps/Pump2", {"Status": {"Health": "Critical"}})
    bmc.add(f"{CDU}/Pumps/3", {"Status": {"State": "Absent", "Health": "Critical"}})
    bmc.add(f"{CDU}/Reservoirs/1", {"FluidLevelPercent": reading(70), "FluidLevelStatus": "OK"})
    bmc.add(FLOOR, {"DetectorState": "OK"})
    return bmc


def connect(bmc, live=None, **settings):
    """The endpoint's two sources. `live` is a folder, which makes them an agent's."""
    pair = make("redfish", {"redfish": [{"url": bmc.url, **settings}]}, state_dir=live)
    return [bmc.stack.enter_context(closing(source)) for source in pair]


def read(source):
    """What it gives, even if a part fails."""
    try:
        return values(source.read(NOW))
    except PartialError as error:
        return values(error.items)


def test_a_cdu_takes_its_name_and_the_rest_are_parts(cdu):
    leaks, plant = connect(cdu, name="cdu7")
    assert values(leaks.read(NOW)) == {"cdu7/leak-Floor": DRY}
    items = plant.read(NOW)
    assert values(items) == {
        "cdu7": {"flow_lpm": 80, "supply_temperature_c": 25, "health": 0},
        "cdu7/primary": {"flow_lpm": 200, "supply_temperature_c": 12},
        "cdu7/pump1": {"speed_pct": 60, "failed": 0},
        "cdu7/pump2": {"failed": 1},
        "cdu7/reservoir1": {"fluid_level_pct": 70, "fluid_level_status": 0},
    }
    cdu.tree[f"{CDU}/SecondaryCoolantConnectors/1"] = connector(None)
    again = plant.read(NOW)
    assert "flow_lpm" not in values(again)["cdu7"]
    assert [block.schema for block in again] == [block.schema for block in items]


def test_flows_are_summed_only_when_every_connector_gives_one(cdu):
    second = f"{CDU}/SecondaryCoolantConnectors/2"
    cdu.add(second, connector(70, 27))
    cdu.add(f"{CDU}/SecondaryCoolantConnectors/3", connector(150, CoolantConnectorType="Return"))
    cdu.add(f"{CDU}/SecondaryCoolantConnectors/4", connector(None, Status={"State": "Absent"}))
    _, plant = connect(cdu)
    found = read(plant)
    assert found["cdu1"] == {"flow_lpm": 150, "supply_temperature_c": 27, "health": 0}
    assert found["cdu1/secondary2"]["flow_lpm"] == 70
    for broken in (connector(None), {"error": {"code": "Base.1.0.InternalError"}}):
        cdu.tree[second] = broken
        assert read(plant)["cdu1"] == {"supply_temperature_c": 25, "health": 0}


def test_a_closed_connector_is_no_flow(cdu):
    first, second = (f"{CDU}/SecondaryCoolantConnectors/{number}" for number in (1, 2))
    closed = {"State": "Disabled"}
    cdu.add(second, connector(None, 40, Status=closed))
    _, plant = connect(cdu)
    assert read(plant)["cdu1"] == {"flow_lpm": 80, "supply_temperature_c": 25, "health": 0}
    cdu.tree[first]["FlowLitersPerMinute"] = reading(None)
    assert "flow_lpm" not in read(plant)["cdu1"]
    for flow in (0, None, 80):
        cdu.tree[first] = connector(flow, Status=closed)
        assert read(plant)["cdu1"] == {"flow_lpm": 0, "supply_temperature_c": 40, "health": 0}


def detector(word, state=None, **more):
    return {"DetectorState": word, **({"Status": {"State": state}} if state else {}), **more}


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        (detector("Warning", "Enabled"), WET),
        (detector("Critical", "Enabled"), WET),
        (detector("Critical"), WET),
        (detector("Critical", "Degraded"), FAILED),
        (detector("OK", "Degraded"), FAILED),
        (detector("OK", "Disabled"), FAILED),
        (detector("OK", Enabled=False), FAILED),
        (detector(None, "UnavailableOffline"), FAILED),
        (detector("Unavailable"), FAILED),
        (detector("Absent"), None),
        (detector(None, "Enabled"), None),
        ({"Status": OK}, DRY),
        ({"Status": {"State": "Enabled", "Health": "Critical"}}, WET),
        ({"Status": {"State": "Degraded", "Health": "Critical"}}, FAILED),
        ({"Status": {"State": "Absent", "Health": "Critical"}}, None),
    ],
)
def test_detector_states(cdu, document, expected):
    cdu.add(TRAY, document)
    cdu.tree[FLOOR]["DetectorState"] = "Critical"
    found = values(connect(cdu)[0].read(NOW))
    assert (found.get("cdu1/leak-Tray"), found["cdu1/leak-Floor"]) == (expected, WET)


@pytest.mark.parametrize("before", ["OK", "Critical"])
@pytest.mark.parametrize("after", ["Absent", "Unavailable", None])
def test_a_detector_that_stops_giving_its_state_has_failed_and_is_not_dry(cdu, before, after):
    cdu.add(TRAY, detector(before))
    leaks = connect(cdu)[0]
    leaks.read(NOW)
    cdu.tree[TRAY] = detector(after)
    assert values(leaks.read(NOW)) == {"cdu1/leak-Floor": DRY, "cdu1/leak-Tray": FAILED}


def test_a_detector_that_a_restarting_bmc_lacks_is_the_source_s_failure(cdu):
    cdu.add(TRAY, detector("OK"))
    leaks = connect(cdu)[0]
    leaks.read(NOW)
    del cdu.tree[TRAY]
    with pytest.raises(UnavailableError, match="cdu1/leak-Tray cannot tell") as failure:
        leaks.read(NOW)
    assert values(failure.value.items) == {"cdu1/leak-Floor": DRY}


def test_blind_leak_detection_is_a_failure(cdu):
    cdu.tree[FLOOR]["DetectorState"] = "Absent"
    with pytest.raises(UnavailableError, match=r"no leak detector .* gives its state"):
        connect(cdu)[0].read(NOW)


@pytest.mark.parametrize(("state", "expected"), [("Degraded", FAILED), ("Enabled", WET)])
@pytest.mark.parametrize("listed", [True, False])
def test_a_group_s_copy_does_not_make_a_leak_of_a_broken_detector(cdu, listed, state, expected):
    cdu.tree[TRAY] = detector("Critical", state)
    if listed:
        cdu.add(TRAY, {})
    pointer = {"DeviceName": "Tray"} if listed else {"DataSourceUri": V1 + TRAY}
    copy = detector("Critical", **pointer)
    cdu.tree[f"{CDU}/LeakDetection"]["LeakDetectorGroups"] = [{"Detectors": [copy]}]
    assert read(connect(cdu)[0])["cdu1/leak-Tray"] == expected


@pytest.mark.parametrize("wet", ["unit", "chassis", "group"])
def test_a_detector_in_three_places_is_one_device(cdu, wet):
    state = {place: "Critical" if place == wet else "OK" for place in ("unit", "chassis", "group")}
    cdu.tree[FLOOR]["DetectorState"] = state["unit"]
    cdu.add("/Chassis/A", {})
    cdu.add("/Chassis/A/LeakDetectors/Floor", {"DetectorState": state["chassis"]})
    copy = {"DataSourceUri": f"{V1}/Chassis/A/LeakDetectors/Floor", "DetectorState": state["group"]}
    cdu.tree[f"{CDU}/LeakDetection"]["LeakDetectorGroups"] = [{"Detectors": [copy]}]
    assert read(connect(cdu)[0]) == {"cdu1/leak-Floor": WET}


def test_a_tray_is_named_after_its_host_and_deprecated_units_are_converted(bmc):
    bmc.add("/Systems/0", {"HostName": "n007.example.org"})
    for chassis in "AB":
        bmc.add(f"/Chassis/{chassis}", {})
        path = f"/Chassis/{chassis}/ThermalSubsystem/LeakDetection/LeakDetectors/1"
        bmc.add(path, {"DetectorState": "OK"})
    inlet = {"PhysicalContext": "LiquidInlet"}
    bmc.add("/Chassis/A/Sensors/1", {"ReadingType": "LiquidFlow", "Reading": 0.05})
    bmc.add("/Chassis/A/Sensors/2", {"ReadingType": "Pressure", "Reading": 250_000, **inlet})
    bmc.add("/Chassis/A/Sensors/3", {"ReadingType": "Temperature", "Reading": 31, **inlet})
    bmc.add("/Chassis/A/Sensors/Fan", {"ReadingType": "Rotational", "Reading": 9000})
    bmc.add("/Chassis/A/Sensors/Core", {"ReadingType": "Percent", "Reading": 3})
    pointer = {"DataSourceUri": f"{V1}/Chassis/A/Sensors/1"}
    bmc.add("/Chassis/B/ThermalSubsystem/CoolantConnectors/1", {"FlowLitersPerMinute": pointer})
    leaks, plant = connect(bmc, sensors="^Fan")
    assert list(read(leaks)) == ["n007/leak-1", "n007/leak-B-1"]
    assert read(plant) == {
        "n007/A": {"flow_lpm": 3, "supply_pressure_kpa": 250, "supply_temperature_c": 31},
        "n007/B": {"flow_lpm": 3},
        "n007/A-sensors": {"Fan": 9000},
    }
    bmc.asked.clear()
    read(plant)
    assert sorted(path.rpartition("/")[2] for path in bmc.asked) == ["1", "1", "2", "3", "Fan"]


def test_immersion_unit_shelf_and_switch(bmc):
    tank, shelf, switch = (
        "/ThermalEquipment/ImmersionUnits/Tank4",
        "/PowerEquipment/PowerShelves/1",
        "/Fabrics/F/Switches/leaf1",
    )
    bmc.add(tank, {"Status": {"Health": "Warning"}})
    bmc.add(f"{tank}/Reservoirs/1", {"FluidLevelPercent": reading(91)})
    bmc.add(shelf, {"Location": {"Placement": {"Rack": "r09"}}})
    bmc.add(f"{shelf}/Metrics", {"PowerWatts": reading(28_500)}, listed=False)
    bmc.add(f"{shelf}/PowerSupplies/1", {"Status": OK})
    bmc.add(f"{shelf}/PowerSupplies/2", {"Status": OK, "LineInputStatus": "LossOfInput"})
    bmc.add(f"{shelf}/PowerSupplies/3", {"Status": {"State": "Absent"}})
    bmc.add("/Fabrics/F", {})
    bmc.add(switch, {})
    bmc.add(f"{switch}/Ports/1", {"LinkStatus": "LinkUp", "CurrentSpeedGbps": 400})
    counts = {"RXErrors": 5, "Networking": {"RXPFCFrames": 7, "RXPauseXOFFFrames": 1}}
    bmc.add(f"{switch}/Ports/1/Metrics", counts, listed=False)
    bmc.add(f"{switch}/Ports/2", {"LinkStatus": "LinkDown", "CurrentSpeedGbps": 0})
    bmc.add(f"{switch}/Ports/3", {"LinkStatus": "LinkDown", "InterfaceEnabled": False})
    leaks, plant = connect(bmc)
    assert values(plant.read(NOW)) == {
        "Tank4": {"health": 1},
        "Tank4/reservoir1": {"fluid_level_pct": 91},
        "r09/shelf1": {"power_kw": 28.5, "supplies": 2, "supplies_failed": 1},
        "leaf1/1": {"up": 1, "rate_gbps": 400, "rx_errors_total": 5, "rx_pauses_total": 8},
        "leaf1/2": {"up": 0},
    }
    with pytest.raises(AbsentError):
        leaks.read(NOW)
    assert "r01/shelf3" in read(connect(bmc, name="r01/shelf3")[1])


def test_pages_are_followed_and_rubbish_is_passed_over(cdu):
    pumps = cdu.tree[f"{CDU}/Pumps"]
    later = f"{CDU}/Pumps?$skip=1"
    cdu.tree[later] = {"Members": [*pumps["Members"][1:], to("/Gone"), None, {"@odata.id": 3}]}
    pumps["Members"][1:] = []
    pumps["Members@odata.nextLink"] = cdu.tree[later]["Members@odata.nextLink"] = V1 + later
    cdu.special[f"{CDU}/Reservoirs/1"] = lambda: (200, "<html>")
    cdu.tree[f"{CDU}/PrimaryCoolantConnectors/1"] = connector("fast", True, Status=[])
    assert list(values(connect(cdu)[1].read(NOW))) == ["cdu1", "cdu1/pump1", "cdu1/pump2"]


def test_links_and_redirects_to_another_server_are_not_followed(cdu):
    other = Bmc()
    with web_server(other) as elsewhere:
        for target in (elsewhere, elsewhere.removeprefix("http:")):
            cdu.tree[f"{CDU}/Pumps"]["Members"].append({"@odata.id": f"{target}{V1}/Pump9"})
        cdu.special[f"{CDU}/Pumps/1"] = lambda: (302, "", {"Location": elsewhere + V1})
        cdu.special[f"{CDU}/Pumps/3"] = lambda: (308, "", {"Location": f"{V1}{CDU}/Pumps/Pump2"})
        assert [name for name in read(connect(cdu)[1]) if "pump" in name] == [
            "cdu1/pump2",
            "cdu1/pump3",
        ]
    assert other.asked == []


def test_one_failing_resource_is_reported_and_spoils_no_other(cdu):
    _, plant = connect(cdu)
    whole = read(plant)
    cdu.special[f"{CDU}/Pumps/1"] = lambda: (503, {"error": {}})
    with pytest.raises(PartialError, match="Pumps/1 answered 503") as caught:
        plant.read(NOW)
    del whole["cdu1/pump1"]
    assert values(caught.value.items) == whole


def test_a_later_search_finds_new_equipment_and_a_failed_one_forgets_none(cdu):
    leaks, plant = connect(cdu, discover_s=0.05)
    assert len(read(leaks)) == 1 and "cdu1/pump4" not in read(plant)
    cdu.add(f"{CDU}/Pumps/4", {"Status": OK})
    cdu.add(f"{CDU}/LeakDetection/LeakDetectors/New", {"DetectorState": "OK"})
    eventually(lambda: "cdu1/pump4" in read(plant) and len(read(leaks)) == 2)
    cdu.special["/ThermalEquipment/CDUs"] = lambda: (500, {})
    cdu.asked.clear()
    eventually(lambda: read(plant) and "/ThermalEquipment/CDUs" in cdu.asked)
    assert "cdu1/pump4" in read(plant) and len(read(leaks)) == 2


def test_a_leak_waits_for_no_sensor_search_or_other_detector(cdu, tmp_path):
    release = threading.Event()
    cdu.add("/Chassis/Slow", {})
    cdu.add(f"{CDU}/LeakDetection/LeakDetectors/Slow", {})
    for path in ("/Chassis/Slow", f"{CDU}/LeakDetection/LeakDetectors/Slow"):
        cdu.special[path] = lambda: (release.wait(60), (200, {"DetectorState": "OK"}))[1]
    leaks, plant = connect(cdu, tmp_path, timeout_s=60)
    stuck = threading.Thread(target=read, args=[plant])
    stuck.start()
    try:
        eventually(lambda: read(leaks) == {"cdu1/leak-Floor": DRY})
        cdu.tree[FLOOR]["DetectorState"] = "Critical"
        eventually(lambda: read(leaks) == {"cdu1/leak-Floor": WET})
        assert stuck.is_alive()
        assert cdu.asked.count(f"{CDU}/LeakDetection/LeakDetectors/Slow") == 1
    finally:
        release.set()
        stuck.join()
    eventually(lambda: "cdu1/leak-Slow" in read(leaks))


@pytest.fixture
def login(cdu, tmp_path):
    cdu.password = "s3cret ü"
    (tmp_path / "password").write_text("s3cret ü\n")
    return {"user": "watch", "password_file": str(tmp_path / "password")}


def test_one_session_is_shared_renewed_and_ended(cdu, login):
    leaks, plant = make("redfish", {"redfish": [{"url": cdu.url, **login}]})
    assert read(leaks) and read(plant) and cdu.logins == 1
    cdu.sessions.clear()
    assert read(leaks) and cdu.logins == 2
    leaks.close()
    assert read(plant) and cdu.sessions == {"token2"}
    plant.close()
    assert cdu.sessions == set()


def test_an_agent_that_stops_logs_out_without_waiting_for_the_slow_source(cdu, login, tmp_path):
    leaks, plant = connect(cdu, tmp_path, **login)
    assert read(plant) and cdu.sessions
    leaks.close()
    assert not cdu.sessions
    with pytest.raises(UnavailableError, match="is closed"):
        plant.read(NOW)


def test_basic_auth_by_choice_or_for_want_of_sessions(cdu, login):
    assert read(connect(cdu, auth="basic", **login)[1])
    assert "/SessionService/Sessions" not in cdu.asked
    cdu.special["/SessionService/Sessions"] = lambda: (405, {})
    assert read(connect(cdu, **login)[1])


@pytest.mark.parametrize("auth", ["session", "basic"])
def test_a_wrong_password_is_tried_once_until_it_changes(cdu, login, tmp_path, auth):
    (tmp_path / "password").write_text("wrong")
    _, plant = connect(cdu, auth=auth, **login)
    for _ in range(5):
        with pytest.raises(UnavailableError, match="refused the user 'watch'"):
            plant.read(NOW)
    assert len([path for path in cdu.asked if path]) == 1
    (tmp_path / "password").write_text(cdu.password)
    assert read(plant)


def test_a_service_that_wants_a_login_says_so(cdu, login):
    with pytest.raises(UnavailableError, match="set `user` and `password_file`"):
        connect(cdu)[0].read(NOW)


def test_forbidden_detectors_are_not_taken_for_no_detectors(cdu):
    cdu.special[f"{CDU}/LeakDetection"] = lambda: (403, {"error": {}})
    with pytest.raises(UnavailableError, match="LeakDetection is forbidden"):
        connect(cdu)[0].read(NOW)


def test_a_private_ca(cdu, tmp_path):
    with web_server(cdu, certificate(tmp_path)) as cdu.url:
        with pytest.raises(UnavailableError, match="give its CA as `ca_file`"):
            connect(cdu)[1].read(NOW)
        agent = {"redfish": [{"url": cdu.url, "ca_file": "ca.pem"}]}
        for source in make("redfish", agent, directory=tmp_path):
            with closing(source):
                assert read(source)
        assert read(connect(cdu, verify=False)[1])


def test_several_endpoints_never_share_a_name(cdu):
    port = cdu.url.rpartition(":")[2]
    listed = [{"url": cdu.url}, {"url": cdu.url + "/?{node}", "nodes": "t[1-2]"}]
    found = []
    for source in make("redfish", {"redfish": listed})[::2]:
        with closing(source), suppress(AbsentError):
            found += read(source)
    assert found == [f"{owner}/leak-Floor" for owner in (f"127.0.0.1:{port}", "t1", "t2")]
    with pytest.raises(InputError, match="two endpoints are named 'r01'"):
        make("redfish", {"redfish": [{"url": cdu.url, "name": "r01"}] * 2})


def collect(tree, tmp_path):
    def answer(request):
        file = tree / request.path.strip("/") / "index.json"
        return (200, file.read_text()) if file.is_file() else (404, "")

    with web_server(answer) as url:
        done = run_rackwatch(
            "collect", "--once", "--json", "--redfish", url, "--data-dir", tmp_path
        )
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert {source["status"] for source in report["sources"]} <= {"up", "absent"}
    return {
        device["id"]: {metric: each["max"] for metric, each in device["metrics"].items()}
        for device in report["devices"]
        if device["kind"] != "source"
    }


def test_the_recorded_cooling_unit(recordings, tmp_path):
    found = collect(recordings / "redfish/dmtf-cooling-unit", tmp_path)
    parts = ["leak-Moisture", "leak-Overflow", "primary", "pump1", "pump2", "reservoir1"]
    assert sorted(found) == ["cdu1", *(f"cdu1/{part}" for part in parts)]
    assert (found["cdu1"]["flow_lpm"], found["cdu1"]["return_temperature_c"]) == (42, 48)
    assert found["cdu1"]["health"] == 1
    assert [found[f"cdu1/pump{number}"]["failed"] for number in (1, 2)] == [0, 1]
    assert found["cdu1/leak-Moisture"] == found["cdu1/leak-Overflow"] == DRY


def test_the_recorded_power_shelf(recordings, tmp_path):
    (shelf,) = collect(recordings / "redfish/dmtf-power-shelf", tmp_path).values()
    assert (shelf["power_kw"], shelf["supplies"], shelf["supplies_failed"]) == (6.438, 1, 0)


def test_the_recorded_gb200_tray(recordings, tmp_path):
    found = collect(recordings / "redfish/nvidia-gb200", tmp_path)
    # It is Critical and Degraded, which is how this firmware shows a broken sensor.
    assert found.pop("Chassis_0/leak-Chassis_0_LeakDetector_1_ColdPlate") == FAILED
    assert list(found.values()) == [DRY] * 3
