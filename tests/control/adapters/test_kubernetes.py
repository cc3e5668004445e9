"""Against a real kube-apiserver, as the service account that we ship."""

import json

import pytest
from lightkube import Client

from rackwatch.control.adapters.protocols import Refused, TryLater
from rackwatch.control.adapters.schedulers import kubernetes as module
from tests.control.adapters.end_to_end import serving_after_a_lost_gpu
from tests.control.adapters.making import ODD_NAMES, order, scheduler, standings
from tests.services import free_ports
from tests.services.kubernetes import PODS
from tests.support.serving import eventually

DAEMON_SET = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "1"}


def just_before(monkeypatch, method, interfere):
    """Someone else acts between the adapter's read and its first write."""
    real, pending = getattr(Client, method), [interfere]

    def late(*arguments, **options):
        while pending:
            pending.pop()()
        return real(*arguments, **options)

    monkeypatch.setattr(Client, method, late)


def test_the_service_cordons_pages_and_keeps_evicting(kubernetes, receiver, tmp_path):
    kubernetes.add_pod("guarded", "n1", labels={"app": "train"})
    kubernetes.add_budget("train")
    with serving_after_a_lost_gpu(tmp_path, kubernetes.settings(evict=True), receiver):
        assert (kubernetes.cordoned(), kubernetes.staying()) == ({"n1"}, {"guarded"})
        kubernetes.allow_disruptions("train", 1)
        eventually(lambda: not kubernetes.staying())


@pytest.mark.parametrize("forgotten", [False, True])
def test_a_cordon_leaves_pods_running_and_a_release_leaves_no_trace(kubernetes, forgotten):
    if forgotten:  # The server has no record of who set what, and does not start one unasked.
        kubernetes.ask("PATCH", "/api/v1/nodes/n1", {"metadata": {"managedFields": [{}]}})
    before = kubernetes.node("n1")
    assert ("managedFields" in before["metadata"]) != forgotten
    adapter = scheduler(kubernetes.settings())
    kubernetes.add_pod("job", "n1")

    state = adapter.drain(order("n1"))["n1"]

    assert (state.standing, state.busy, state.unfinished) == ("ours", True, False)
    assert (kubernetes.cordoned(), kubernetes.staying()) == ({"n1"}, {"job"})
    assert adapter.drain(order("n1", reason="another", id="order2"))["n1"] == state
    assert adapter.nodes()["n1"] == state
    assert state.reason == "Xid 79 on gpu0"
    for _ in range(2):
        adapter.release(order("n1"))
        assert kubernetes.cordoned() == set()
    after = kubernetes.node("n1")
    assert "annotations" not in after["metadata"]
    assert (after["spec"], after["metadata"]["labels"]) == (before["spec"], {"host": "n1"})


def test_only_a_pod_that_holds_a_gpu_keeps_a_node_busy(kubernetes):
    kubernetes.add_pod("dns", "n1", gpus=0)
    kubernetes.add_pod("over", "n1", phase="Succeeded")
    state = scheduler(kubernetes.settings()).drain(order("n1"))["n1"]
    assert (state.standing, state.busy) == ("ours", False)


def test_a_pod_with_no_gpu_is_other_work_until_the_jobs_are_ended(kubernetes):
    adapter = scheduler(kubernetes.settings())
    kubernetes.add_pod("dns", "n1", gpus=0)
    kubernetes.add_pod("daemon", "n2", gpus=0, ownerReferences=[DAEMON_SET | {"controller": True}])
    kubernetes.add_pod("pretender", "n3", labels={"rackwatch/task": "check"})
    adapter.drain(order("n1", "n2", "n3"))
    work = [(state.busy, state.has_other_work) for state in adapter.nodes().values()]
    assert work == [(False, True), (False, False), (True, False)]
    adapter.drain(order("n1", "n2", "n3", ends_jobs=True))
    assert kubernetes.staying() == {"daemon"}


def test_a_node_that_is_not_ready_is_cordoned_only_after_our_reboot(kubernetes):
    adapter = scheduler(kubernetes.settings())
    kubernetes.add_node("away", ready=False)
    assert standings(adapter.drain(order("away"))) == {"away": "down"}
    assert standings(adapter.drain(order("away", rebooted=True))) == {"away": "ours"}


def test_eviction_waits_for_a_budget_and_spares_the_nodes_own_pods(kubernetes):
    adapter = scheduler(kubernetes.settings(evict=True))
    kubernetes.add_pod("free", "n1")
    kubernetes.add_pod("guarded", "n1", labels={"app": "train"})
    kubernetes.add_pod("daemon", "n1", ownerReferences=[DAEMON_SET | {"controller": True}])
    kubernetes.add_pod("mirror", "n1", annotations={"kubernetes.io/config.mirror": "x"})
    kubernetes.add_pod("elsewhere", "n2")
    kubernetes.add_budget("train")

    assert adapter.drain(order("n1"))["n1"].unfinished
    assert kubernetes.staying() == {"guarded", "daemon", "mirror", "elsewhere"}
    kubernetes.allow_disruptions("train", 1)
    state = adapter.drain(order("n1"))["n1"]

    assert kubernetes.staying() == {"daemon", "mirror", "elsewhere"}
    assert (state.unfinished, state.busy) == (False, True)
    for name in ("free", "guarded"):
        kubernetes.ask("DELETE", f"{PODS}/{name}?gracePeriodSeconds=0")
    assert not adapter.nodes()["n1"].busy


def test_a_pod_that_was_replaced_on_another_node_is_not_evicted(kubernetes, monkeypatch):
    def replace_it():
        kubernetes.remove_pods()
        kubernetes.add_pod("worker-0", "n2")

    kubernetes.add_pod("worker-0", "n1")
    just_before(monkeypatch, "create", replace_it)
    scheduler(kubernetes.settings(evict=True)).drain(order("n1"))
    assert kubernetes.staying() == {"worker-0"}
    assert kubernetes.ask("GET", f"{PODS}/worker-0")["spec"]["nodeName"] == "n2"


def test_anothers_cordon_is_not_claimed_emptied_or_lifted(kubernetes):
    adapter, rack = scheduler(kubernetes.settings(evict=True)), order("n1", "n2", "gone")
    kubernetes.add_pod("debugging", "n2")
    kubernetes.cordon("n2")

    states = adapter.drain(rack)
    adapter.release(rack)

    assert standings(states) == {"n1": "ours", "n2": "theirs"}
    assert states["n2"].reason == "cordoned by kubectl"
    assert (kubernetes.cordoned(), kubernetes.staying()) == ({"n2"}, {"debugging"})


def test_a_cordon_made_between_our_read_and_our_write_stays_theirs(kubernetes, monkeypatch):
    just_before(monkeypatch, "patch", lambda: kubernetes.cordon("n1"))
    assert standings(scheduler(kubernetes.settings()).drain(order("n1"))) == {"n1": "theirs"}
    assert "annotations" not in kubernetes.node("n1")["metadata"]


def test_a_node_deleted_between_our_read_and_our_write_is_left_out(kubernetes, monkeypatch):
    just_before(monkeypatch, "patch", lambda: kubernetes.ask("DELETE", "/api/v1/nodes/n1"))
    assert scheduler(kubernetes.settings()).drain(order("n1")) == {}
    assert kubernetes.cordoned() == set()


def test_an_unrelated_change_between_our_read_and_our_write_is_kept(kubernetes, monkeypatch):
    patch = {"metadata": {"annotations": {"team": "a"}}}
    just_before(monkeypatch, "patch", lambda: kubernetes.ask("PATCH", "/api/v1/nodes/n1", patch))
    assert standings(scheduler(kubernetes.settings()).drain(order("n1"))) == {"n1": "ours"}
    assert kubernetes.node("n1")["metadata"]["annotations"]["team"] == "a"


def test_our_leftover_annotation_does_not_make_a_later_cordon_ours(kubernetes):
    adapter = scheduler(kubernetes.settings())
    adapter.drain(order("n1"))
    kubernetes.cordon("n1", on=False)
    kubernetes.cordon("n1")
    assert "rackwatch/reason" in kubernetes.node("n1")["metadata"]["annotations"]
    adapter.release(order("n1"))
    assert adapter.nodes()["n1"].standing == "theirs"


def test_removing_our_annotation_takes_the_cordon_over(kubernetes):
    adapter = scheduler(kubernetes.settings())
    adapter.drain(order("n1"))
    patch = {"metadata": {"annotations": {"rackwatch/reason": None}}}
    kubernetes.ask("PATCH", "/api/v1/nodes/n1", patch)
    adapter.release(order("n1"))
    assert adapter.nodes()["n1"].standing == "theirs"


def test_a_repeated_order_does_not_fight_an_uncordon_but_a_new_one_acts(kubernetes):
    adapter = scheduler(kubernetes.settings())
    adapter.drain(order("n1"))
    kubernetes.cordon("n1", on=False)
    assert standings(adapter.drain(order("n1"))) == {"n1": "in_service"}
    assert standings(adapter.drain(order("n1", id="order2"))) == {"n1": "ours"}


def test_the_fleet_is_listed_with_its_gpu_nodes_marked(kubernetes):
    kubernetes.add_node("cpu", gpus=None)
    kubernetes.add_node("lost-all", gpus=0, ready=False)
    kubernetes.add_node("dynamic", gpus=None, labels={"nvidia.com/gpu.present": "true"})
    states = scheduler(kubernetes.settings()).nodes()
    assert len(states) == 6
    assert [name for name, state in states.items() if not state.has_gpus] == ["cpu"]
    assert [name for name, state in states.items() if state.standing == "down"] == ["lost-all"]


@pytest.mark.parametrize("resource", ["huawei.com/npu", "amd.com/cpx_nps4", "amd.com/spx_nps1"])
def test_npus_and_partitions_count_as_gpus(kubernetes, resource):
    kubernetes.add_node("other", resource=resource)
    kubernetes.add_pod("job", "other", resource=resource)
    state = scheduler(kubernetes.settings()).drain(order("other"))["other"]
    assert (state.has_gpus, state.busy) == (True, True)


@pytest.mark.parametrize(
    ("key", "effect", "standing"),
    [
        ("karpenter.sh/disrupted", "NoSchedule", "theirs"),
        ("ToBeDeletedByClusterAutoscaler", "NoSchedule", "theirs"),
        ("node.kubernetes.io/out-of-service", "NoExecute", "theirs"),
        ("karpenter.sh/disrupted", "PreferNoSchedule", "ours"),
        ("nvidia.com/gpu", "NoSchedule", "ours"),
    ],
)
def test_a_taint_may_be_anothers_hold_and_ours_is_taken_after_it(kubernetes, key, effect, standing):
    adapter = scheduler(kubernetes.settings())
    kubernetes.taint("n1", {"key": key, "effect": effect})
    assert standings(adapter.drain(order("n1"))) == {"n1": standing}
    kubernetes.taint("n1")
    assert standings(adapter.drain(order("n1"))) == {"n1": "ours"}


def test_a_release_leaves_a_taint_that_was_added_to_our_cordon(kubernetes):
    adapter = scheduler(kubernetes.settings(hold_taints=["example.com/*"]))
    adapter.drain(order("n1"))
    kubernetes.taint("n1", {"key": "example.com/repair", "effect": "NoSchedule"})
    adapter.release(order("n1"))
    state = adapter.nodes()["n1"]
    assert (state.standing, state.reason) == ("theirs", "tainted with example.com/repair")
    assert kubernetes.cordoned() == set()


def test_our_cordon_is_taken_again_after_one_who_took_it_over_lifts_it(kubernetes):
    adapter = scheduler(kubernetes.settings())
    adapter.drain(order("n1"))
    patch = {"metadata": {"annotations": {"rackwatch/reason": None}}}
    kubernetes.ask("PATCH", "/api/v1/nodes/n1", patch)
    kubernetes.cordon("n1", on=False)
    assert standings(adapter.drain(order("n1", id="order2"))) == {"n1": "ours"}


@pytest.mark.parametrize("restarted", [False, True])
def test_a_boot_is_dated_once_even_if_the_node_stayed_ready(kubernetes, monkeypatch, restarted):
    adapter = scheduler(kubernetes.settings())
    kubernetes.report("n1", "first", ready_since="1970-01-01T00:01:00Z")
    assert adapter.drain(order("n1"))["n1"].boot_ms == 60_000
    assert adapter.nodes()["n2"].boot_ms is None

    kubernetes.report("n1", "second", ready_since="1970-01-01T00:01:00Z")
    kubernetes.cordon("n1", on=False)
    adapter = scheduler(kubernetes.settings()) if restarted else adapter
    monkeypatch.setattr(module, "now_ms", lambda: 500_000)
    state = adapter.nodes()["n1"]
    assert (state.standing, state.boot_ms) == ("in_service", 500_000)

    monkeypatch.setattr(module, "now_ms", lambda: 900_000)
    kubernetes.report("n1", "second", ready_since="1970-01-01T00:15:00Z")  # The network flapped.
    state = adapter.drain(order("n1", id="order2"))["n1"]
    assert (state.standing, state.boot_ms) == ("ours", 500_000)


def test_odd_names_cordon_nothing_and_release_nothing(kubernetes):
    adapter = scheduler(kubernetes.settings(evict=True))
    assert standings(adapter.drain(order(*ODD_NAMES, "N1", "n_1", "n3"))) == {"n3": "ours"}
    assert kubernetes.cordoned() == {"n3"}
    adapter.drain(order("n1"))
    adapter.release(order(*ODD_NAMES))
    assert kubernetes.cordoned() == {"n1", "n3"}


def test_the_role_grants_nothing_that_we_do_not_use(kubernetes):
    verbs = ("get", "list", "watch", "create", "update", "patch", "delete")
    resources = ("nodes", "nodes/proxy", "pods", "pods/eviction", "pods/exec", "secrets")
    granted = {f"{v} {r}" for v in verbs for r in resources if kubernetes.allows(v, r)}
    assert granted == {
        "get nodes",
        "list nodes",
        "patch nodes",
        "list pods",
        "create pods/eviction",
    }
    assert not kubernetes.allows("create", "jobs", group="batch", namespace="rackwatch")


def test_a_missing_right_is_refused_and_a_replaced_token_is_picked_up(kubernetes):
    adapter = scheduler(kubernetes.settings(kubeconfig=kubernetes.login("guest", token="expired")))
    with pytest.raises(TryLater, match="401"):
        adapter.nodes()
    kubernetes.login("guest", token="nobody")
    with pytest.raises(Refused, match=r"403.*cannot get resource"):
        adapter.drain(order("n1"))


def through_plugin(kubernetes, script, version="v1", **settings):
    """An adapter whose kubeconfig runs this script, which lies beside it."""
    (kubernetes.directory / "plugin").write_text(f"#!/bin/sh\n{script}\n")
    (kubernetes.directory / "plugin").chmod(0o755)
    plugin = {"apiVersion": f"client.authentication.k8s.io/{version}", "command": "./plugin"}
    plugin |= {"args": ["login"], "env": [{"name": "SITE", "value": "east"}]}
    kubeconfig = kubernetes.login("plugged", exec=plugin)
    return scheduler(kubernetes.settings(kubeconfig=kubeconfig, **settings))


@pytest.mark.parametrize("version", ["v1", "v1beta1"])
@pytest.mark.parametrize("grant", ["token", "certificate"])
def test_a_credential_plugin_logs_in_once(kubernetes, tmp_path, version, grant):
    certificate = {
        "clientCertificateData": kubernetes.admin_certificate.read_text(),
        "clientKeyData": kubernetes.admin_key.read_text(),
    }
    status = {"token": "admin"} if grant == "token" else certificate
    (tmp_path / "reply").write_text(json.dumps({"status": status}))
    script = f'echo "$1 $SITE $KUBERNETES_EXEC_INFO" >>{tmp_path}/asked; cat {tmp_path}/reply'
    states = through_plugin(kubernetes, script, version).drain(order("n1", "n2"))
    assert standings(states) == {"n1": "ours", "n2": "ours"}
    (asked,) = (tmp_path / "asked").read_text().splitlines()
    assert asked.startswith(f'login east {{"apiVersion": "client.authentication.k8s.io/{version}"')


def test_a_plugins_credentials_are_renewed_before_they_are_refused(kubernetes, tmp_path):
    reply = {"status": {"token": "nobody", "expirationTimestamp": "2020-01-01T00:00:00Z"}}
    (tmp_path / "reply").write_text(json.dumps(reply))
    adapter = through_plugin(kubernetes, f"cat {tmp_path}/reply")
    with pytest.raises(Refused, match="403"):
        adapter.nodes()
    (tmp_path / "reply").write_text(json.dumps({"status": {"token": "admin"}}))
    assert len(adapter.nodes()) == 3


@pytest.mark.parametrize(
    ("script", "timeout_s", "problem"),
    [
        ("echo s3cret >&2; exit 3", 60, "exited with 3"),
        ("echo s3cret", 60, "printed no ExecCredential"),
        ("""echo '{"status": {"clientKeyData": "s3cret"}}'""", 60, "gave neither a token"),
        ("exec sleep 600", 0.1, "did not finish"),
    ],
)
def test_a_plugin_that_fails_is_named_and_never_quoted(kubernetes, script, timeout_s, problem):
    with pytest.raises(TryLater, match=f"plugin ./plugin {problem}") as caught:
        through_plugin(kubernetes, script, timeout_s=timeout_s).nodes()
    assert "s3cret" not in str(caught.value)


def test_a_server_that_is_away_means_try_later(kubernetes, tmp_path):
    away = f"https://127.0.0.1:{free_ports(1)[0]}"
    (tmp_path / "away").write_text(kubernetes.kubeconfig.read_text().replace(kubernetes.url, away))
    with pytest.raises(TryLater, match="cannot reach Kubernetes"):
        scheduler(kubernetes.settings(kubeconfig="away"), tmp_path).nodes()


@pytest.mark.parametrize("text", [None, "", "{}", "token: [s3cret", "- s3cret", "users: s3cret"])
def test_a_bad_kubeconfig_is_named_and_never_quoted(tmp_path, text):
    if text is not None:
        (tmp_path / "config").write_text(text)
    with pytest.raises(TryLater, match="kubeconfig") as caught:
        scheduler({"type": "kubernetes", "kubeconfig": "config"}, tmp_path).nodes()
    assert "s3cret" not in str(caught.value)
