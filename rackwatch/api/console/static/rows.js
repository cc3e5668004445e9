// An incident, a hold or a silence as one row of a `ul.rows`.

import { nowMs } from "./api.js";
import { confirmed, drainButtons } from "./commands.js";
import { h } from "./dom.js";
import { incidentUrl, placeLink, targetLink } from "./links.js";
import { ago, badge, dated, duration, mark, titleOf } from "./words.js";

/** The parts that are there, with a dot between each two. */
export const dotted = (...parts) => parts.filter(Boolean).map((part, index) => [index > 0 && " · ", part]);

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
      silenced && badge("info", "Silenced"),
    )),
  ));
}

/** `{buttons: false}` suits a page that has the place's buttons already. */
export function holdRow(hold, { buttons = true } = {}) {
  const { account, incidents } = hold;
  return h("li", mark(account.level), h("div",
    h("p", placeLink(hold.scope, hold.target), " ", account.headline),
    h("p.quiet", account.detail),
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
    h("p.quiet", isAhead || isOver ? ["From ", h("time", dated(start)), " until "] : "Until ", h("time", dated(end)), ` · ${who}: ${why}`),
    !isOver && h("p.buttons", confirmed(isAhead ? "Call off" : "End", { verb: "unsilence", target: id }, {
      title: isAhead ? "Call this silence off?" : "End this silence?",
      effect: `${what} can page and drain as usual.`,
      optional: true,
    })),
  ));
}
