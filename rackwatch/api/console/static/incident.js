// One incident, live.

import { ask, nowMs, ROOT } from "./api.js";
import { atOnce, confirmed, drainButtons, silenceButton } from "./commands.js";
import { h, show } from "./dom.js";
import { incidentUrl, jobLink, nodeLink, rackLink, urlOf } from "./links.js";
import { answers, heading, plots, runbook, timeline } from "./story.js";
import { ago, ownerOf, titleOf } from "./words.js";

const MOST_DRAINS = 3; // The overview has them all.
const MARGIN_MS = 30 * 60e3;
const LONGEST_MS = 6 * 3600e3;

/** Lays the page out, and returns what refreshes each of its parts. */
export default function incidentPage(main, id) {
  const [top, plotted, bottom] = [h("div.stack"), h("div.plots", { "aria-label": "Evidence", role: "group" }), h("div.pair")];
  main.replaceChildren(top, plotted, bottom);
  const path = `console/incidents/${encodeURIComponent(id)}`;
  let story, evidence;

  function draw() {
    if (!story) return;
    const { incident, account } = story;
    document.title = `${titleOf(incident.kind)} on ${incident.target} · Rackwatch`;
    show(top, story, () => [banner(story), answers(incident, account, linksOf(story)), verdict(story)]);
    show(plotted, evidence ?? null, () => (evidence ? plots(evidence) : h("p.quiet", "Reading the evidence…")));
    show(bottom, [story, evidence?.events], () => [
      timeline(incident, account, evidence?.events),
      runbook(story.runbook, new URL("docs/runbooks.md", ROOT).pathname),
    ]);
  }

  // Apart, so that the answers never wait for the plots.
  return [
    async () => draw((story = await ask(path))),
    async () => draw((evidence = await ask(`${path}/plots`))),
  ];
}

/** Each opens its page on the time around the incident. A switch, or the whole site, has no page. */
function linksOf({ incident, scope, plant, drains }) {
  const beganMs = Date.parse(incident.began_at);
  const endMs = Math.min(Date.parse(incident.resolved_at) || Infinity, beganMs + LONGEST_MS) + MARGIN_MS;
  const range = { start: new Date(beganMs - MARGIN_MS).toISOString(), ...(endMs < nowMs() && { end: new Date(endMs).toISOString() }) };
  const job = (id) => jobLink(id, range);
  function place(name) {
    const isPlant = plant.includes(ownerOf(name)) || drains.some((each) => each.scope === "rack" && each.target === name);
    if (isPlant) return rackLink(name, range);
    if (name !== incident.target || scope === "node") return nodeLink(name, range);
    return scope === "job" ? job(name) : name;
  }
  return { place, job };
}

function banner(story) {
  const { incident, account } = story;
  const isLate = incident.began_at !== incident.opened_at;
  return h("header.banner",
    h("div",
      heading(incident, account, "h1",
        isLate && h("span", "Began ", ago(incident.began_at)),
        h("span", isLate ? "Reported " : "Opened ", ago(incident.opened_at)),
        incident.resolved_at && h("span", account.cause ? "Merged " : "Resolved ", ago(incident.resolved_at)),
      ),
      account.cause && h("p", account.detail),
    ),
    h("p.buttons", account.cause ? h("a.lead", { href: incidentUrl(account.cause), "data-key": "cause" }, "Go to its cause") : buttons(story)),
  );
}

function buttons({ incident, drains, silences }) {
  const { id, resolved_at: resolved } = incident;
  // Another fault's drain is decided on its own page, where that fault can be seen.
  const own = drains.filter((drain) => drain.incidents.includes(id));
  const waiting = own.some((drain) => drain.state === "waiting");
  const endable = silences.filter((silence) => silence.id);
  return [
    !resolved && !incident.acknowledged_by && atOnce("Acknowledge", { verb: "acknowledge", target: id }, !waiting),
    own.slice(0, MOST_DRAINS).map((drain) => drainButtons(drain, id)),
    own.length > MOST_DRAINS && h("a", { href: urlOf(""), "data-key": "drains" }, `All ${own.length} drains`),
    !resolved && !silences.length && silenceButton(incident),
    endable.slice(0, 1).map(endButton),
  ];
}

/** Below the answers, which must fit on a phone's first screen. A merged incident is judged with its cause. */
const verdict = ({ incident: { id }, account, real }) => !account.cause && h("p.buttons",
  h("span.quiet", real === null ? "Your verdict:" : `Judged a ${real ? "real fault" : "false alarm"}. Change that to:`),
  real !== true && atOnce("Real fault", { verb: "verdict", target: id, real: true }),
  real !== false && atOnce("False alarm", { verb: "verdict", target: id, real: false }),
);

const endButton = ({ id, targets, kind }) => confirmed("End silence", { verb: "unsilence", target: id }, {
  title: `End the silence of ${kind || "all but leaks"} on ${targets.join(", ") || "the whole site"}?`,
  effect: "The open faults that it covers can then page and drain.",
  optional: true,
});
