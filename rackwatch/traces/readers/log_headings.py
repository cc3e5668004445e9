"""The headings that clush -b, dshbak, head and tail put above each host's or file's lines."""

import re

_RULES = ("-" * 15, "-" * 16)  # clush's and dshbak's.
_ONE_HOST = re.compile(r"(\w[\w.:-]*)(?: \(1\))?")
_HOST_LIST = re.compile(r"[\w.:,\[\]-]+(?: \([0-9]+\))?")
_FILE = re.compile(r"==> (.+) <==")
_LOG_WORD = r"(?:dmesg|kmsg|kern|kernel|messages|syslog|journal|journalctl|logs?|txt|out)"
_AFFIXES = re.compile(rf"^(?:{_LOG_WORD}[._-])+|(?:[._-]{_LOG_WORD}(?:[.-][0-9]+)?)+$")
# A word with no digit, such as `old` or `before`, is as likely to be anything else.
_NUMBERED_HOST = re.compile(r"[A-Za-z][\w.-]*[0-9][\w.-]*|[0-9]{1,3}(?:\.[0-9]{1,3}){3}")
_MAX_HEADING = 200


def _host_in_path(path: str) -> str:
    """The one part of the path that is like a host's name, if just one is."""
    parts = {_AFFIXES.sub("", part) for part in path.split("/")}
    hosts = [part for part in parts if _NUMBERED_HOST.fullmatch(part)]
    return hosts[0] if len(hosts) == 1 else ""


class Headings:
    """A reader of headings. Feed it every line, to learn whose the lines now are."""

    def __init__(self) -> None:
        self.host = ""
        self.unread = ""  # The heading in force, if it gives no host.
        self.has_named_a_host = False
        self._before = ("", "")

    def feed(self, line: str) -> bool:
        """Whether the line completes a heading."""
        text = line.strip()
        above, title = self._before
        self._before = title, text
        if file := _FILE.fullmatch(text):
            title, host = file[1], _host_in_path(file[1][-_MAX_HEADING:])
        elif text in _RULES and above == text and _HOST_LIST.fullmatch(title):
            host = one[1] if (one := _ONE_HOST.fullmatch(title)) else ""
        else:
            return False
        self._before = ("", "")  # Its lower rule is not the upper one of another.
        self.host, self.unread = host, "" if host else title[:_MAX_HEADING]
        self.has_named_a_host |= bool(host)
        return True
