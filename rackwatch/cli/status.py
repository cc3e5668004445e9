"""`rackwatch status`."""

from rackwatch.cli.shared import options
from rackwatch.cli.shared.render import counted, print_coverage, print_json, say

_LAGS = {None: "starting", 0: "up to date"}


def command(url: options.Url = options.DEFAULT_URL, json: options.Json = False) -> None:
    """Show how a running service is doing."""
    from rackwatch.api.client import Client

    with Client(url) as client:
        status = client.get("status")
    if json:
        print_json(status)
        return
    state = "ready" if status["ready"] else "not ready"
    say(f"{url} is {state}; started {status['started_at']}", bold=True)
    for trouble in status["troubles"].values():
        say(f"A critical fault could be missed, so the heartbeat has stopped: {trouble}", fg="red")
    say(f"Roles: {', '.join(status['roles'])}")
    for name, worker in status["workers"].items():
        lag = _LAGS.get(worker["lag"]) or f"{counted(worker['lag'], 'record')} behind"
        if worker["trouble"]:
            say(f"  {name:<11} {lag}; waiting: {worker['trouble']}", fg="red")
        else:
            say(f"  {name:<11} {lag}")
    say("Since the start:")
    for name, count in status["counters"].items():
        say(f"  {name.replace('_', ' '):<23} {count:,}")
    if status["coverage"]["nothing_judged"]:
        say("Nothing has been judged in the last 15 minutes.", fg="red")
    print_coverage(status["coverage"])
    settings = status["settings"]
    if settings["error"]:
        say(f"The old settings still apply: {settings['error']}", fg="red")
    if settings["needs_restart"]:
        say(f"Restart to apply {', '.join(settings['needs_restart'])}", fg="yellow")
    for letter in status["set_aside"]:
        say(f"Set aside at {letter['at']}: {letter['reason']}", fg="yellow")
