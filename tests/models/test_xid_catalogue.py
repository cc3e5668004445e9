import pytest

from rackwatch.core.records import Event
from rackwatch.models.xid_catalogue import classify


def diagnose(code, **details):
    return classify(Event(0, "n1/gpu0", code, details=details))


def test_only_codes_that_need_a_reset_or_a_reboot_are_critical():
    critical = [code for code in range(300) if diagnose(f"xid.{code}").severity == "critical"]
    assert critical[:10] == [46, 48, 62, 64, 74, 79, 95, 109, 110, 119]
    assert critical[10:] == [120, 136, 140, 143, 151, 155, 156, 158]


@pytest.mark.parametrize(
    ("code", "details", "verdict"),
    [
        ("xid.13", {}, "gpu.application_error info"),
        ("xid.48", {}, "gpu.memory_failing critical"),
        ("xid.63", {}, "gpu.memory_failing warning"),
        ("xid.79", {}, "gpu.lost critical"),
        ("xid.119", {}, "gpu.hardware_error critical"),
        ("xid.145", {"fatal": "false"}, "link.errors info"),
        ("xid.149", {"fatal": "true", "subcode": "4"}, "link.errors critical"),
        ("xid.149", {"fatal": "true", "subcode": "38"}, "link.errors info"),
        ("xid.149", {}, "link.errors warning"),
        ("xid.154", {"recovery_action": "0"}, "gpu.hardware_error info"),
        ("xid.154", {"recovery_action": "2"}, "gpu.hardware_error critical"),
        ("xid.154", {}, "gpu.hardware_error warning"),
        ("sxid.22013", {}, "link.errors info"),
        ("sxid.20034", {}, "link.errors critical"),
        ("sxid.20034", {"fatal": "false"}, "link.errors info"),
        ("sxid.99999", {"fatal": "true"}, "link.errors critical"),
    ],
)
def test_verdicts(code, details, verdict):
    diagnosis = diagnose(code, **details)
    assert f"{diagnosis.kind} {diagnosis.severity}" == verdict


@pytest.mark.parametrize("code", ["xid.185", "sxid.1", "xid.x"])
def test_an_unknown_code_says_so(code):
    diagnosis = diagnose(code)
    assert (diagnosis.kind, diagnosis.severity) == ("gpu.hardware_error", "warning")
    assert "unknown" in diagnosis.meaning


def test_consequences():
    assert [code for code in range(300) if diagnose(f"xid.{code}").consequence] == [45, 154]
    assert diagnose("xid.31", caused_by="62").consequence


@pytest.mark.parametrize("code", [60, 86, 88, 89, 139, 106, 107, 141, 152, 153])
def test_codes_that_nvidia_says_to_restart_for_or_to_ignore(code):
    assert diagnose(f"xid.{code}").severity == "info"
