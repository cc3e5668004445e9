"""One pass over a service: each resource is fetched once, and one that fails spoils no other."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from rackwatch.collectors.formats.series import owner_name
from rackwatch.collectors.sources.redfish.documents import id_of
from rackwatch.core.connections.redfish import Client
from rackwatch.core.connections.redfish_documents import (
    ROOT,
    Document,
    link,
    links,
    members,
    resources,
    section,
    text,
)
from rackwatch.core.connections.web import NoReplyError
from rackwatch.core.errors import UnavailableError

RETRY_S = 30  # How soon a search that met errors is made again.

_MAX_FAILURES_IN_A_ROW = 8
# A GB200 tray lists 43 chassis, and the one with the leak detectors has a name like these.
_ENCLOSURE = re.compile(r"(?:chassis|system|self|cdu|rack|enclosure|[0-9]).*", re.IGNORECASE)


class Equipment(NamedTuple):
    """A Redfish resource such as a cooling unit or a chassis, with the owner of its devices."""

    path: str
    document: Document
    owner: str


def chassis_of(document: Document) -> list[str]:
    related = section(document, "Links")
    return links(related, "Chassis") or list(filter(None, [link(related, "Chassis")]))


class Discovery:
    """One pass over a Redfish service's resources.

    Each is fetched once, and one that fails spoils no other.
    """

    def __init__(self, client: Client, name: str | None) -> None:
        self.owner, _, self.part = (name or "").partition("/")
        self.failures: list[str] = []
        self._client = client
        self._fetched: dict[str, Document] = {}
        self._failures_in_a_row = 0

    def get(self, path: str) -> Document:
        if path and path not in self._fetched:
            try:
                self._fetched[path] = self._client.get(path)
                self._failures_in_a_row = 0
            except NoReplyError as error:
                self._fetched[path] = {}
                self.failures.append(str(error))
                self._failures_in_a_row += 1
                if path == ROOT or self._failures_in_a_row >= _MAX_FAILURES_IN_A_ROW:
                    raise
        return self._fetched.get(path, {})

    @property
    def root(self) -> Document:
        if not (root := self.get(ROOT)):
            raise UnavailableError(f"{self._client.url} has no Redfish service at {ROOT}")
        return root

    def members(self, document: Document, key: str) -> list[str]:
        return members(self.get, link(document, key))

    def parts(self, unit: Equipment, key: str) -> list[str]:
        """The standard fixes a collection's path, which helps where the link to it is left out."""
        return members(self.get, link(unit.document, key) or f"{unit.path}/{key}")

    def named(self, paths: list[str], noun: str) -> list[Equipment]:
        """The settings' name goes to one unit as it is, and to several with each one's id."""
        found = []
        for path, document in resources(self.get, paths):
            identifier = id_of(path)
            if self.owner:
                owner = self.owner if len(paths) == 1 else f"{self.owner}-{identifier}"
            else:
                owner = owner_name(text(document, "UserLabel"))[:100] or (
                    noun + identifier if identifier.isdigit() else identifier
                )
            found.append(Equipment(path, document, owner))
        return found

    def cooling_units(self) -> list[Equipment]:
        equipment = self.get(link(self.root, "ThermalEquipment"))
        kinds = ("CDUs", "ImmersionUnits", "HeatExchangers", "RPUs")
        return self.named([path for key in kinds for path in self.members(equipment, key)], "cdu")

    def chassis(self, units: list[Equipment]) -> Iterator[Equipment]:
        """Each belongs to its cooling unit, or else to the machine that the service manages."""
        owners = {path: unit.owner for unit in units for path in chassis_of(unit.document)}
        paths = self.members(self.root, "Chassis")
        paths.sort(key=lambda path: not _ENCLOSURE.fullmatch(id_of(path)))
        machine = units[0].owner if len(units) == 1 else self.owner
        for path, document in resources(self.get, paths):
            if path not in owners:
                machine = machine or self._host_name() or id_of(paths[0])
            yield Equipment(path, document, owners.get(path, machine))

    def _host_name(self) -> str:
        systems = resources(self.get, self.members(self.root, "Systems")[:2])
        names = (text(system, "HostName").partition(".")[0] for _, system in systems)
        return owner_name(next(filter(None, names), ""))[:100]
