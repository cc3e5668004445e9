// The parts of an incident's page that a replay's file has too. The server words its account.

import { folded, h } from "./dom.js";
import { plotFigure } from "./plot.js";
import { badge, capitalised, clock, counted, dated, groupBy, mark, number, ownerOf, titleOf } from "./words.js";

const MOST_DRAIN_LINES = 4;

/** A replay's file has no other pages to link to. */
const AS_TEXT = { place: (name) => name, job: (id) => id };

const byTime = (a, b) => new Date(a.at) - new Date(b.at);

const someLinks = (names, link, most) => [
  names.slice(0, most).map((name, i) => [i > 0 && ", ", link(name)]),
  names.length > most && ` and ${number(names.length - most)} more`,
];

export function heading(incident, account, tag, ...facts) {
  const { severity, acknowledged_by: acknowledged } = incident;
  const isOver = account.level === "ok";
  return [
    h("p.facts",
      (isOver || !account.cause) && badge(severity),
      incident.resolved_at && badge(account.level, account.headline.toLowerCase()),
      account.parts.some(({ about }) => about === "silence") && badge("warning", "silenced"),
      facts,
      acknowledged && h("span", `Acknowledged by ${acknowledged}`),
    ),
    h(`${tag}.headline`, titleOf(incident.kind), " on ", h("span.name", incident.target)),
  ];
}

/** The three things that someone who has just been woken needs. Only a live page has `links`. */
export function answers(incident, account, links = AS_TEXT) {
  const card = (title, ...children) => h("section.card", h("h2", title), children);
  const cut = incident.summary.lastIndexOf("; ");
  const [seen, advice] = cut < 0 ? [incident.summary] : [incident.summary.slice(0, cut) + ".", incident.summary.slice(cut + 2)];
  return h(`div.answers.${account.level}`,
    card("What is wrong", h("p.lead", seen), advice && h("p.advice", capitalised(advice))),
    card("What it affects", affected(incident, links)),
    card("What Rackwatch has done", done(account, links), links !== AS_TEXT && awaited(account)),
  );
}

function affected({ target, rack, members, jobs }, { place, job }) {
  const owners = new Set(members.map(ownerOf));
  const noun = members.every((member) => /\/gpu\d+$/.test(member)) ? "GPU" : "device";
  const where = target === rack ? ["Rack ", place(rack)] : [place(target), rack && [" in rack ", place(rack)]];
  const spread = noun === "GPU" && owners.size > 1 && ` on ${owners.size} nodes`;
  return [
    h("p.lead", where, members.length > 0 && [`, with ${counted(members.length, noun)}`, spread]),
    h("p", jobs.length ? [h("b", counted(jobs.length, "job")), ": ", someLinks(jobs, job, 6)] : "Telemetry names no jobs there."),
    members.length > 0 && folded(`List the ${noun}s`, "members", h("p.names", someLinks(members, place, 1000))),
  ];
}

function done({ parts }, { place }) {
  const unshown = parts.filter(({ about }) => about === "drain").slice(MOST_DRAIN_LINES);
  const line = ({ level, headline, detail, targets }) =>
    h("li", mark(level), h("div", h("b", headline, targets.length > 0 && [": ", someLinks(targets, place, 4)]), detail && h("p.quiet", detail)));
  return [
    h("ul.deeds", parts.filter((part) => !unshown.includes(part)).map(line)),
    unshown.length > 0 && folded("More drains", "more drains", h("ul.deeds", unshown.map(line))),
  ];
}

const awaited = ({ waits_for: what, todo }) =>
  what && h("p.awaited", h("b", `It waits for ${what === "person" ? "a person" : what}.`), todo && ` ${todo}.`);

export function plots(evidence) {
  if (!evidence.plots.length) return h("p.quiet", "There are no readings from around the time that it began.");
  return evidence.plots.map((plot) => plotFigure(plot, evidence.seen_ms));
}

export function timeline(incident, { history }, events = []) {
  const findings = groupBy(incident.evidence, (finding) => finding.rule);
  const entries = [
    ...events.map((event) => ({ at: event.at_ms, headline: `${event.code} on ${event.device}`, detail: event.text })),
    ...[...findings.values()].map((like) => {
      const [first] = like.toSorted(byTime);
      const others = new Set(like.map((finding) => finding.device)).size > 1 ? ", on several devices" : "";
      return { at: first.at, headline: `Found by ${first.rule}${others}`, detail: first.summary };
    }),
    ...history,
  ].sort(byTime);
  const day = (moment) => dated(moment).slice(0, 10);
  return h("section.card", h("h2", "Timeline ", h("span.quiet", `${day(entries[0].at)}, UTC`)),
    h("ol.timeline", entries.map(({ at, headline, detail, level }) =>
      h("li",
        h("time", { title: dated(at) }, day(at) !== day(entries[0].at) && `${day(at).slice(5)} `, clock(at)),
        mark(level ?? "plain"),
        h("div", headline, detail && h("p.quiet", detail)),
      ))),
  );
}

/** Runbooks keep to one list, with bold labels and code. Their links are to docs that are not served. */
export function runbook(markdown, link) {
  const styled = (text) => text.replace(/\[(.+?)\]\(\S+?\)/g, "$1").split("`").map((part, i) => (i % 2 ? h("code", part) : part));
  const steps = markdown.split(/^- /m).filter((step) => step.trim()).map((step) => {
    const [, label, text] = step.match(/^(?:\*\*(.+?):?\*\*)?(.*)$/s);
    return [h("dt", label), h("dd", styled(capitalised(text.trim())))];
  });
  return h("section.card", h("h2", "Runbook"),
    steps.length ? h("dl.runbook", steps) : h("p.quiet", "There is none for this kind."),
    link && h("p", h("a", { href: link, "data-key": "runbooks" }, "All runbooks")),
  );
}
