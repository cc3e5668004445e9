// What waits for a person: holds and incidents, cards to send back, and GPUs to watch.

import { ask } from "./api.js";
import { atOnce, confirmed, placeButtons } from "./commands.js";
import { h, show } from "./dom.js";
import { incidentUrl, nodeLink, placeLink, targetLink } from "./links.js";
import { dotted, listCard } from "./rows.js";
import { ago, capitalised, counted, mark, number, SEVERITIES, titleOf, withTimes } from "./words.js";

const UNFOLDED = 20;

export default function queuePage(main) {
  const [headline, work, cards, watched] = [h("h1.headline", "Work queue"), h("div"), h("div"), h("div")];
  main.replaceChildren(h("header.banner", headline), h("div.columns", work, h("div.stack", cards, watched)));

  async function refreshWork() {
    const { items, next } = await ask("queue?limit=1000");
    headline.textContent = items.length ? `${next ? "Over " : ""}${counted(items.length, "task")} for a person` : "Nothing waits for a person";
    document.title = `${headline.textContent} · Rackwatch`;
    // The sort is stable, so the oldest come first within each.
    const ordered = items.toSorted((a, b) => urgency(a) - urgency(b));
    show(work, items, () => listCard("Work queue", ordered.map(taskRow), { most: UNFOLDED, none: "No hold or incident needs anybody now." }));
  }

  async function refreshCards() {
    const { items, counts } = await ask("cards?limit=1000");
    const due = items.filter((card) => card.turned_up || (card.meets_criteria && !card.returned));
    const unknown = counts.criteria_not_known > 0 && `For ${number(counts.criteria_not_known)} of ${counted(counts.cards, "card")}, no source has given the flags that would tell.`;
    show(cards, [due, counts], () => listCard("Cards to send back", due.map(cardRow), {
      none: counts.cards ? "No card is known to meet the vendor's criteria." : "No source has given a GPU's serial or UUID yet.",
      foot: unknown && h("p.quiet", unknown),
    }));
  }

  async function refreshWatched() {
    const list = await ask("watchlist");
    show(watched, list, () => listCard("Watch list", list.items.map((item) => watchedRow(item, list.horizon_days)), {
      none: "No GPU stands out in the history that is stored.",
      foot: h("p.quiet", `Ranked by the ${list.ranked_by}, `, ago(list.at), "."),
    }));
  }

  // Each of these two reads the history of the whole fleet.
  return [refreshWork, ...[refreshCards, refreshWatched].map((each) => Object.assign(each, { everyMs: 120e3 }))];
}

const levelOf = ({ hold, incident }) => hold?.account.level ?? incident.severity;

/** A drain that waits leaves a faulty node in service, so it ranks with what is critical. */
const urgency = (task) => (task.hold?.state === "waiting" ? 0 : SEVERITIES.indexOf(levelOf(task)));

function taskRow(task) {
  const { target, scope, since, what, why, hold, incident } = task;
  const [id, kind] = incident ? [incident.id, incident.kind] : [hold.incidents.at(-1), hold.kind];
  return h("li", mark(levelOf(task)), h("div",
    h("p", h("b", what), " · ", hold ? placeLink(scope, target) : targetLink(incident) || target),
    h("p.detail", withTimes(why)),
    h("p.quiet", dotted(
      id && h("a", { href: incidentUrl(id), "data-key": `${hold?.id} ${id}` }, kind ? titleOf(kind) : "Its incident"),
      ago(since),
    )),
    h("p.buttons", hold ? placeButtons({ name: target, scope, holds: [hold] }) : atOnce("Acknowledge", { verb: "acknowledge", target: id })),
  ));
}

function cardRow({ card, uuid, serial, model, device, reason, returned, turned_up: isBack, faults }) {
  const [name, isNamed] = [serial ?? card, Boolean(serial ?? uuid)];
  const returnButton = confirmed("Mark returned", { verb: "return_card", target: card }, {
    title: `Has ${name} gone back to its vendor?`,
    effect: "Rackwatch will tell you if it turns up in a slot again. Give the vendor's case number as the reason.",
  });
  const keepButton = confirmed("Keep", { verb: "keep_card", target: card }, {
    title: `Keep ${name}?`,
    effect: "Say so if it has come back repaired, or was marked as returned by mistake.",
    optional: true,
  });
  return h("li", mark(isBack ? "critical" : "warning"), h("div",
    h("p", h("b", isNamed ? name : "The card"), device ? [" in ", nodeLink(device)] : " is in no slot"),
    h("p.detail", isBack && `It is in a slot again, although it was ${returned ? "sent back" : "known to be bad"}. `, `${capitalised(reason)}.`),
    h("p.quiet", dotted(model, counted(faults.length, "fault"))),
    isNamed ? h("p.buttons", returnButton, isBack && keepButton) : h("p.quiet", "No source has given its serial or UUID, so it cannot be marked as returned."),
  ));
}

const watchedRow = ({ device, risk, reasons, serial }, days) => h("li", mark("plain"), h("div",
  h("p", nodeLink(device), risk !== null && ` · ${number(100 * risk)}% risk in ${counted(days, "day")}`),
  h("p.detail", capitalised(reasons.join("; "))),
  h("p.quiet", serial && `Serial ${serial}`),
));
