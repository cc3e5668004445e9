"""Jobs as peer groups: each detector summarises its part of a job, and one judges the whole."""
