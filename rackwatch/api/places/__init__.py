"""The answers about one node, rack or job. The console and the commands only show them."""
