"""Logs in to Kubernetes, by a kubeconfig or as the pod's service account.

A kubeconfig's credential plugin is run here. lightkube would refuse one of version `v1`, fail on
one that returns a certificate, and wait for ever for one that hangs.
"""

import base64
import json
import os
import subprocess

import httpx2
import yaml
from lightkube import Client, ConfigError, KubeConfig
from lightkube.config.kubeconfig import SingleConfig
from lightkube.config.models import User, UserExec
from pydantic import AwareDatetime, BaseModel, ValidationError

from rackwatch.control.adapters.protocols import TryLater
from rackwatch.core.settings.scheduler import KubernetesSettings
from rackwatch.core.times import LATEST_MS, to_ms

MANAGER = "rackwatch"


class _Credentials(BaseModel):
    """What a plugin grants, by the names that Kubernetes gives the fields."""

    token: str | None = None
    clientCertificateData: str = ""
    clientKeyData: str = ""
    expirationTimestamp: AwareDatetime | None = None

    @property
    def user(self) -> User:
        pems = self.clientCertificateData, self.clientKeyData
        certificate, key = (base64.b64encode(pem.encode()).decode() or None for pem in pems)
        return User(token=self.token, client_cert_data=certificate, client_key_data=key)


class _PluginReply(BaseModel):
    status: _Credentials


def log_in(settings: KubernetesSettings) -> tuple[Client, int]:
    """A client, and when its credentials run out.

    It never uses a kubeconfig in a home folder, which could be another cluster's.
    """
    path, expires_ms = settings.kubeconfig, LATEST_MS
    try:
        whole = KubeConfig.from_file(path) if path else KubeConfig.from_service_account()
        if (config := whole.get(settings.context)) is None:
            raise ConfigError("no context is chosen")
        if config.user and config.user.exec:
            granted = _run_plugin(config.user.exec, config, settings.timeout_s)
            config = config._replace(user=granted.user)
            if granted.expirationTimestamp:
                expires_ms = to_ms(granted.expirationTimestamp)
        timeout = httpx2.Timeout(settings.timeout_s)
        client = Client(config, timeout=timeout, trust_env=False, field_manager=MANAGER)
    except (ConfigError, OSError) as error:
        raise TryLater(f"Kubernetes: {error}; check `scheduler.kubeconfig`") from None
    except (yaml.YAMLError, LookupError, TypeError, ValueError, AttributeError, AssertionError):
        # Their text could quote a token.
        source = f"the kubeconfig {path}" if path else "the pod's service account"
        raise TryLater(f"Kubernetes: {source} is malformed or incomplete") from None
    return client, expires_ms


def _run_plugin(plugin: UserExec, config: SingleConfig, timeout_s: float) -> _Credentials:
    """What it prints may be secret, so no error quotes that."""
    name = f"Kubernetes: the kubeconfig's plugin {plugin.command}"
    wish = {"apiVersion": plugin.apiVersion, "kind": "ExecCredential"}
    environment = os.environ | {each.name: each.value for each in plugin.env or ()}
    environment["KUBERNETES_EXEC_INFO"] = json.dumps(wish | {"spec": {"interactive": False}})
    program = config.abs_file(plugin.command) if "/" in plugin.command else plugin.command
    try:
        done = subprocess.run(
            [program, *(plugin.args or ())],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=environment,
            timeout=timeout_s,
            check=True,
        )
        granted = _PluginReply.model_validate_json(done.stdout).status
    except subprocess.TimeoutExpired:
        raise TryLater(f"{name} did not finish within {timeout_s:g} s") from None
    except subprocess.CalledProcessError as error:
        raise TryLater(f"{name} exited with {error.returncode}; run it to see why") from None
    except ValidationError:
        raise TryLater(f"{name} printed no ExecCredential") from None
    if not (granted.token or (granted.clientCertificateData and granted.clientKeyData)):
        raise TryLater(f"{name} gave neither a token nor a certificate with its key")
    return granted
