import os
import re
import subprocess
import sys

import httpx

DEMO = [sys.executable, "-m", "rackwatch.cli.main", "demo", "--listen", "127.0.0.1:0"]
EXPECTED = {
    ("gpu.thermal_throttle", "n004/gpu1"),
    ("gpu.memory_failing", "n025/gpu2"),
    ("coolant.low_flow", "r03"),
}


def test_the_demo_shows_its_three_faults_and_cleans_up_on_sigterm(tmp_path):
    with subprocess.Popen(
        [*DEMO, "--duration", "300"],  # Only so that a broken demo cannot hang the tests.
        env=os.environ | {"TMPDIR": str(tmp_path)},
        stdout=subprocess.PIPE,
        text=True,
    ) as demo:
        try:
            output, printed = "", set()
            while printed != EXPECTED and (line := demo.stdout.readline()):
                output += line
                printed.update(re.findall(r"^(?:WARNING|CRITICAL)  (\S+)  (\S+)", line))
            assert printed == EXPECTED
            url = re.search(r"console is at (http://\S+/)", output)[1] + "api/v1/incidents"
            served = httpx.get(url, timeout=60, trust_env=False).json()["items"]
        finally:
            demo.terminate()
        output += demo.stdout.read()
    assert {(incident["kind"], incident["target"]) for incident in served} == EXPECTED
    assert "simulated" in output
    assert all(each["jobs"] for each in served if each["kind"].startswith("gpu."))
    assert set(re.findall(r"evidence +(\S+)", output)) >= {target for _, target in EXPECTED}
    assert set(re.findall(r"drain +(\S+): planned", output)) == {"n025", "r03"}
    assert demo.returncode == 0
    assert not list(tmp_path.iterdir())


def test_the_demo_keeps_out_of_a_directory_that_has_data(tmp_path):
    (tmp_path / "log").mkdir()
    command = [*DEMO, "--duration", "1", "--data-dir", tmp_path]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 2 and "is not empty" in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["log"]
