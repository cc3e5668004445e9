import pytest

from rackwatch.core.errors import InputError
from rackwatch.core.hostlist import expand
from rackwatch.core.settings.site import built_in_profiles
from rackwatch.core.topology import Topology
from rackwatch.models.registry import all_rules, load_site, resolve
from tests.support.scenes import Scene, found, targets


@pytest.fixture
def site_from(tmp_path):
    def load(text):
        (tmp_path / "site.yaml").write_text(text)
        return load_site(tmp_path / "site.yaml")

    return load


def test_host_lists():
    assert expand("n[008-010,12],a[1-2]b[3-4], c") == [
        *("n008", "n009", "n010", "n12", "a1b3", "a1b4", "a2b3", "a2b4", "c")
    ]


@pytest.mark.parametrize("text", ["n[1-", "n[3-1]", "n[a-b]", "n[0-999999999]", "n[]"])
def test_bad_host_lists(text):
    with pytest.raises(InputError):
        expand(text)


@pytest.mark.parametrize("name", built_in_profiles())
def test_every_shipped_profile_names_real_rules_and_settings(name):
    overrides = built_in_profiles()[name].rules
    assert overrides.keys() <= all_rules().keys()
    assert resolve([overrides]).keys() == all_rules().keys()


@pytest.mark.parametrize("text", ["", "racks:\nactions:\n", "# nothing yet\n"])
def test_every_key_is_optional(site_from, text):
    assert site_from(text).actions.mode == "observe"


def test_the_narrowest_setting_wins(site_from):
    topology = Topology(
        site_from("""
        profiles:
          mine: {base: gb200-nvl72, rules: {gpu.overheating: {limit_c: 76}}}
        rules: {gpu.overheating: {for_s: 5}}
        racks:
          - {name: 01, profile: gb200-nvl72, nodes: "a[1-2]"}
          - {name: r2, profile: mine, nodes: [b1]}
          - {name: r3, profile: mine, nodes: "c[1-2]", rules: {gpu.overheating: {limit_c: 77}}}
        nodes:
          - {name: c2, rules: {gpu.overheating: {limit_c: 78, mode: off}}}
        """)
    )
    got = [
        resolve(topology.rule_layers(topology.place(f"{node}/gpu0", "gpu")))["gpu.overheating"]
        for node in ("unplaced", "a1", "b1", "c1", "c2")
    ]
    assert [each.limit_c for each in got] == [88, 75, 76, 77, 78]
    assert {each.for_s for each in got} == {5}
    assert [each.mode for each in got] == ["on"] * 4 + ["off"]
    assert topology.log_key("a1") == "01"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("raks: []", "unknown setting 'raks'; did you mean 'racks'?"),
        ("racks: [{name: r, profil: x}]", "racks[0]: unknown setting 'profil'; did you mean 'pro"),
        ("racks: [{name: r, profile: gb200-nvl27}]", "did you mean 'gb200-nvl72'?"),
        ("rules: {gpu.overheat: {}}", "did you mean 'gpu.overheating'?"),
        ("rules: {gpu.overheating: {limit: 3}}", "gpu.overheating: unknown setting 'limit'; did"),
        ("rules: {gpu.overheating: {limit_c: hot}}", "rules.gpu.overheating.limit_c: "),
        ("actions: {mode: automatic}", "actions.mode: Input should be 'observe', 'approve' or"),
        ("racks: [{name: a, nodes: n1}, {name: b, nodes: n1}]", "'n1' is already a node of a"),
        ("racks: [{name: a, nodes: 'n[1-'}]", "racks[0].nodes: the brackets"),
        ("profiles: {a: {base: b}, b: {base: a}}", "builds on itself"),
        ("racks: []\nracks: []", "line 2: 'racks' is set twice"),
        ("racks: [", "line 2"),
    ],
)
def test_a_mistake_is_named_with_its_file_and_place(site_from, text, words):
    with pytest.raises(InputError, match=r"site\.yaml") as error:
        site_from(text)
    assert words in str(error.value)


def leak_with(settings):
    return Scene(nodes=1, rules={"coolant.leak": settings}).set("r1", 100, leak=1).replay()


def test_off_finds_nothing():
    report = leak_with({"mode": "off"})
    assert report.incidents == report.shadow_incidents == []


def test_shadow_records_and_never_acts():
    report = leak_with({"mode": "shadow"})
    assert [incident.kind for incident in report.shadow_incidents] == ["coolant.leak"]
    assert report.incidents == report.actions == []


def test_severity_decides_whether_it_drains():
    report = leak_with({"severity": "warning"})
    assert (found(report), report.actions) == ([("coolant.leak", "r1", "warning")], [])


def test_an_application_error_never_drains_even_when_made_critical():
    scene = Scene(nodes=1, rules={"gpu.xid": {"severities": {"xid.13": "critical"}}})
    report = scene.event(5, "n1/gpu0", "xid.13").replay()
    assert (targets(report, "page"), targets(report, "drain")) == (["n1/gpu0"], [])
