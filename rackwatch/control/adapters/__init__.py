"""The controller's ways out: schedulers, pagers and the site's node check."""
