// The parts of an incident's page that a replay's file has too.

import { folded, h } from "./dom.js";
import { plotFigure } from "./plot.js";
import { badge, capitalised, clock, counted, dated, groupBy, mark, ownerOf, someOf, titleOf } from "./words.js";

// For each type and status of action: how it stands, and its words.
const DEEDS = {
  drain: {
    done: ["ok", "Drained"],
    pending: ["info", "Draining"],
    planned: ["info", "Would have drained"],
    blocked: ["warning", "Did not drain"],
    failed: ["critical", "Could not drain"],
  },
  repair: {
    done: ["ok", "Repaired"],
    pending: ["info", "Repairing"],
    planned: ["info", "Would have repaired"],
    blocked: ["warning", "Has not repaired"],
    failed: ["critical", "Could not repair"],
  },
  check: {
    done: ["ok", "Checked"],
    pending: ["info", "Checking"],
    blocked: ["warning", "Has not checked"],
    failed: ["critical", "Could not pass"],
  },
  release: {
    done: ["ok", "Released"],
    pending: ["info", "Releasing"],
    planned: ["info", "Would have released"],
    failed: ["critical", "Could not release"],
  },
  page: {
    done: ["ok", "Paged for"],
    pending: ["info", "Paging for"],
    planned: ["info", "Would have paged for"],
    blocked: ["warning", "Did not page for"],
    failed: ["critical", "Could not page for"],
  },
  update: {
    done: ["ok", "Updated the page for"],
    pending: ["info", "Updating the page for"],
    failed: ["warning", "Could not update the page for"],
  },
  resolve: {
    done: ["ok", "Resolved the page for"],
    planned: ["info", "Would have resolved the page for"],
  },
};

// The same, for the state of a drain now.
export const DRAIN_STATES = {
  waiting: ["warning", "Waiting to drain"],
  planned: DEEDS.drain.planned,
  draining: DEEDS.drain.pending,
  held: DEEDS.drain.done,
  releasing: DEEDS.release.pending,
};

export const remarkOn = ({ error, detail, cause }) => error ?? (detail === cause ? "" : detail);

const deedOf = ({ type, status }) => DEEDS[type]?.[status] ?? ["info", `${type}, ${status}:`];

const byTime = (a, b) => new Date(a.at) - new Date(b.at);

export function heading(incident, tag, ...facts) {
  const { severity, resolved_at: resolved, acknowledged_by: acknowledged } = incident;
  return [
    h("p.facts",
      badge(severity),
      resolved && badge("ok", "resolved"),
      facts,
      acknowledged && h("span", `Acknowledged by ${acknowledged}`),
    ),
    h(`${tag}.headline`, titleOf(incident.kind), " on ", h("span.name", incident.target)),
  ];
}

/** The three things that someone who has just been woken needs. */
export function answers(incident, actions, drains = []) {
  const card = (title, ...children) => h("section.card", h("h2", title), children);
  const cut = incident.summary.lastIndexOf("; ");
  const [seen, advice] = cut < 0 ? [incident.summary] : [incident.summary.slice(0, cut) + ".", incident.summary.slice(cut + 2)];
  return h(`div.answers.${incident.resolved_at ? "ok" : incident.severity}`,
    card("What is wrong", h("p.lead", seen), advice && h("p.advice", capitalised(advice))),
    card("What it affects", affected(incident)),
    card("What Rackwatch has done", done(incident, actions, drains)),
  );
}

function affected({ target, rack, members, jobs }) {
  const owners = new Set(members.map(ownerOf));
  const noun = members.every((member) => /\/gpu\d+$/.test(member)) ? "GPU" : "device";
  const where = target === rack ? `Rack ${rack}` : target + (rack ? ` in rack ${rack}` : "");
  const spread = noun === "GPU" && owners.size > 1 && ` on ${owners.size} nodes`;
  return [
    h("p.lead", where, members.length > 0 && [`, with ${counted(members.length, noun)}`, spread]),
    h("p", jobs.length ? [h("b", counted(jobs.length, "job")), ": ", someOf(jobs, 6)] : "Telemetry names no jobs there."),
    members.length > 0 && folded("List them", "members", h("p.names", someOf(members, 1000))),
  ];
}

function done(incident, actions, drains) {
  const latest = new Map(); // Where the page, and each node or rack, stands now.
  for (const action of actions.filter(({ type }) => !["update", "repair", "check"].includes(type)).toSorted(byTime)) {
    const paging = action.type === "page" || action.type === "resolve";
    const why = ["blocked", "failed"].includes(action.status) || action.type === "release" ? action.reason : "";
    latest.set(paging ? "page" : `/${action.target}`, [...deedOf(action), why, action.target]);
  }
  for (const drain of drains) {
    latest.set(`/${drain.target}`, [...DRAIN_STATES[drain.state], remarkOn(drain), drain.target]);
  }
  const deeds = groupBy(latest.values(), (deed) => deed.slice(0, 3).join());
  const lines = [...deeds.values()].map((like) => {
    const [level, words, why] = like[0];
    return h("li", mark(level), h("div", h("b", `${words} ${someOf(like.map((deed) => deed[3]))}`), why && h("p.quiet", why)));
  });
  const untouched = [...latest.keys()].every((key) => key === "page");
  const planned = [...latest.values()].some(([, words]) => words === DEEDS.drain.planned[1]);
  const leaking = incident.kind === "coolant.leak" && !incident.resolved_at;
  return [
    lines.length ? h("ul.deeds", lines.slice(0, 5)) : h("p.lead", "Recorded it, and sent no page."),
    lines.length > 5 && h("p.quiet", "The timeline has the rest."),
    untouched && h("p", "Nothing is drained."),
    planned && h("p", "Only observed: the scheduler was not told."),
    leaking && h("p", h("b", "Jobs are still running."), " Rackwatch touches no valve, pump or breaker."),
  ];
}

export function plots(incident, evidence) {
  const opened = Date.parse(incident.opened_at);
  if (!evidence.plots.length) return h("p.quiet", "There are no readings from around the time that it opened.");
  return evidence.plots.map((plot) => plotFigure(plot, opened));
}

export function timeline(incident, actions, events = [], audit = []) {
  const findings = groupBy(incident.evidence, (finding) => finding.rule);
  const entries = [
    ...events.map((event) => ({ at: event.at_ms, what: `${event.code} on ${event.device}`, more: event.text })),
    ...[...findings.values()].map((like) => {
      const [first] = like.toSorted(byTime);
      const others = new Set(like.map((finding) => finding.device)).size > 1 ? ", on several devices" : "";
      return { at: first.at, what: `Found by ${first.rule}${others}`, more: first.summary };
    }),
    { at: incident.opened_at, what: "Incident opened", level: incident.severity },
    incident.resolved_at && { at: incident.resolved_at, what: "Incident resolved", level: "ok" },
    ...actions.map((action) => {
      const [level, words] = deedOf(action);
      return { at: action.at, what: `${words} ${action.target}`, more: action.reason, level };
    }),
    ...audit.map(({ at, who, verb, why, outcome, detail }) => ({
      at,
      what: `${who}: ${outcome === "done" ? "" : `${verb} was refused: `}${detail}`,
      more: why,
    })),
  ].filter(Boolean).sort(byTime);
  const day = (moment) => dated(moment).slice(0, 10);
  return h("section.card", h("h2", "Timeline ", h("span.quiet", `${day(entries[0].at)}, UTC`)),
    h("ol.timeline", entries.map(({ at, what, more, level }) =>
      h("li",
        h("time", { title: dated(at) }, day(at) !== day(entries[0].at) && `${day(at).slice(5)} `, clock(at)),
        mark(level ?? "plain"),
        h("div", what, more && h("p.quiet", more)),
      ))),
  );
}

/** Runbooks keep to one list, with bold labels and code. */
export function runbook(markdown, link) {
  const styled = (text) => text.split("`").map((part, i) => (i % 2 ? h("code", part) : part));
  const steps = markdown.split(/^- /m).filter((step) => step.trim()).map((step) => {
    const [, label, text] = step.match(/^(?:\*\*(.+?):?\*\*)?(.*)$/s);
    return [h("dt", label), h("dd", styled(capitalised(text.trim())))];
  });
  return h("section.card", h("h2", "Runbook"),
    steps.length ? h("dl.runbook", steps) : h("p.quiet", "There is none for this kind."),
    link && h("p", h("a", { href: link, "data-key": "runbooks" }, "All runbooks")),
  );
}
