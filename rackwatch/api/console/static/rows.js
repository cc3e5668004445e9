// Lists, and an incident, a hold, a silence or a command as one row of a `ul.rows`.

import { ask, nowMs } from "./api.js";
import { confirmed, drainButtons } from "./commands.js";
import { folded, h } from "./dom.js";
import { incidentUrl, placeLink, targetLink, urlOf } from "./links.js";
import { ago, badge, capitalised, dated, duration, mark, number, titleOf, typed, withTimes } from "./words.js";

export const VERBS = {
  acknowledge: "Acknowledge", unacknowledge: "Unacknowledge", verdict: "Verdict", approve: "Approve", reject: "Reject",
  drain: "Drain", repair: "Repair", check: "Check", clear: "Clear", release: "Release", silence: "Silence",
  unsilence: "End a silence", pause: "Pause", resume: "Resume", return_card: "Return a card", keep_card: "Keep a card",
  configure: "Change the site file",
};

/** A titled list that folds away all but its first `most` rows. `none` stands in for no rows. */
export function listCard(title, rows, { most = 6, none, link, foot, id } = {}) {
  return h("section.card", { id },
    h("div.controls", h("h2", title), link),
    rows.length ? h("ul.rows", rows.slice(0, most)) : h("p.quiet", none),
    rows.length > most && folded(`${number(rows.length - most)} more`, title, h("ul.rows", rows.slice(most))),
    foot,
  );
}

/** A page of incidents, as promised by `asked`, with until when each is `silenced`. */
export async function withSilences(asked) {
  const [page, silenced] = await Promise.all([asked, ask("console/silenced")]);
  return { ...page, items: page.items.map((each) => ({ ...each, silenced: silenced[each.id] })) };
}

/** The parts that are there, with a dot between each two. */
export const dotted = (...parts) => parts.filter(Boolean).map((part, index) => [index > 0 && " · ", part]);

const minute = (moment) => h("time", { datetime: moment }, `${typed(moment).slice(0, 16)} UTC`);

export function incidentRow(incident) {
  const { id, kind, target, severity, summary, opened_at: opened, resolved_at: resolved, acknowledged_by: acknowledged, silenced } = incident;
  return h("li", mark(resolved ? "ok" : severity), h("div",
    h("a.whole", { href: incidentUrl(id), "data-key": id }, titleOf(kind), " on ", h("span.name", target)),
    h("p.clamped", summary),
    h("p.quiet", dotted(
      severity,
      ago(opened),
      resolved && `resolved after ${duration(Date.parse(resolved) - Date.parse(opened))}`,
      acknowledged && `acknowledged by ${acknowledged}`,
      targetLink(incident),
    )),
    silenced && h("p", badge("info", ["Silenced until ", minute(silenced)])),
  ));
}

/** `{buttons: false}` suits a page that has the place's buttons already. */
export function holdRow(hold, { buttons = true } = {}) {
  const { account, incidents } = hold;
  return h("li", mark(account.level), h("div",
    h("p", placeLink(hold.scope, hold.target), " · ", h("b", account.headline)),
    h("p.detail", withTimes(account.detail)),
    h("p.quiet", dotted(
      incidents.length ? h("a", { href: incidentUrl(incidents.at(-1)), "data-key": hold.id }, hold.kind ? titleOf(hold.kind) : "Its incident") : null,
      ago(hold.since),
    )),
    buttons && h("p.buttons", drainButtons(hold)),
  ));
}

export function silenceRow({ id, targets, kind, start, end, who, why }) {
  const what = `${kind ? titleOf(kind) : "All but leaks"} on ${targets.join(", ") || "the whole site"}`;
  const [isAhead, isOver] = [Date.parse(start) > nowMs() + 5000, Date.parse(end) <= nowMs()];
  return h("li", mark("plain"), h("div",
    h("b", what),
    h("p.quiet", isAhead || isOver ? ["From ", minute(start), " until "] : "Until ", minute(end), ` · ${who}: ${why}`),
    !isOver && h("p.buttons", confirmed(isAhead ? "Call off" : "End", { verb: "unsilence", target: id }, {
      title: isAhead ? "Call this silence off?" : "End this silence?",
      effect: `${what} can page and drain as usual.`,
      optional: true,
    })),
  ));
}

export function receiptRow({ id, at, who, verb, target, why, outcome, detail }) {
  return h("li", mark(outcome === "done" ? "ok" : "warning"), h("div",
    h("p", h("b", VERBS[verb] ?? verb), " ", commandTarget(verb, target, id), outcome !== "done" && [" ", badge("warning", "Not done")]),
    h("p.detail", withTimes(/^[a-z]+[ ,:]/.test(detail) ? capitalised(detail) : detail)), // A name keeps its case.
    h("p.quiet", dotted(h("time", { datetime: at }, dated(at)), why ? `${who}: ${why}` : who)),
  ));
}

/** The trail does not say whether a name is a node's or a rack's, so it leads to the other commands on that name. */
function commandTarget(verb, target, key) {
  if (!target || verb === "unsilence") return null;
  const isIncident = /^[0-9a-f]{16}$/.test(target);
  return h("a", { href: isIncident ? incidentUrl(target) : urlOf("audit", null, { target }), "data-key": key }, isIncident ? `incident ${target.slice(0, 8)}` : target);
}
