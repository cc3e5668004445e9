// One incident, live.

import { ask, ROOT } from "./api.js";
import { atOnce, drainButtons, silenceButton } from "./commands.js";
import { h, show } from "./dom.js";
import { incidentUrl } from "./links.js";
import { answers, heading, plots, runbook, timeline } from "./story.js";
import { ago, titleOf } from "./words.js";

const MOST_DRAINS = 3; // The overview has them all.

/** Lays the page out, and returns what refreshes each of its parts. */
export default function incidentPage(main, id) {
  const [top, plotted, bottom] = [h("div.stack"), h("div.plots", { "aria-label": "Evidence", role: "group" }), h("div.pair")];
  main.replaceChildren(top, plotted, bottom);
  const path = `console/incidents/${encodeURIComponent(id)}`;
  let story, evidence;

  function draw() {
    if (!story) return;
    const { incident, actions, drains, audit } = story;
    document.title = `${titleOf(incident.kind)} on ${incident.target} · Rackwatch`;
    show(top, story, () => [banner(story), answers(incident, actions, drains)]);
    show(plotted, evidence ?? null, () => (evidence ? plots(incident, evidence) : h("p.quiet", "Reading the evidence…")));
    show(bottom, [story, evidence?.events], () => [
      timeline(incident, actions, evidence?.events, audit),
      runbook(story.runbook, new URL("docs/runbooks.md", ROOT).pathname),
    ]);
  }

  // Apart, so that the answers never wait for the plots.
  return [
    async () => draw((story = await ask(path))),
    async () => draw((evidence = await ask(`${path}/plots`))),
  ];
}

function banner({ incident, drains, audit, shadow }) {
  const { id, resolved_at: resolved, merged_into: cause } = incident;
  const verdict = audit.find((entry) => entry.verb === "verdict");
  const waiting = drains.some((drain) => drain.state === "waiting");
  return h("header.banner",
    h("div",
      heading(incident, "h1",
        h("span", "Opened ", ago(incident.opened_at)),
        resolved && h("span", "Resolved ", ago(resolved)),
        verdict && h("span", verdict.real ? "Judged a real fault" : "Judged a false alarm"),
        shadow && h("span", "From a rule in shadow mode, which never acts"),
      ),
      cause && h("p.lead", "A shared cause explains this. ", h("a", { href: incidentUrl(cause), "data-key": "cause" }, "Go to that incident")),
    ),
    h("p.buttons",
      !resolved && !incident.acknowledged_by && atOnce("Acknowledge", { verb: "acknowledge", target: id }, !waiting),
      drains.slice(0, MOST_DRAINS).map((drain) => drainButtons(drain, id)),
      drains.length > MOST_DRAINS && h("a", { href: ROOT.pathname, "data-key": "drains" }, `All ${drains.length} drains`),
      !resolved && silenceButton(incident),
      verdict?.real !== true && (resolved || verdict) && atOnce("Real fault", { verb: "verdict", target: id, real: true }),
      verdict?.real !== false && atOnce("False alarm", { verb: "verdict", target: id, real: false }),
    ),
  );
}
