"""A site's own rules on any metric."""

from rackwatch.core.settings.base import Section


class SiteRule(Section):
    """One of a site's own rules."""


SiteRules = tuple[SiteRule, ...]
