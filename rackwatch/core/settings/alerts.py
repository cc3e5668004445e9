"""What becomes of Alertmanager's alerts."""

from rackwatch.core.settings.base import Section


class AlertSettings(Section):
    """The settings for taking Alertmanager's alerts as incidents."""
