// The front page: what is wrong now, what is out of service, what cannot be seen, and the map.

import { ask, nowMs } from "./api.js";
import { folded, h, show } from "./dom.js";
import { nodeLink, urlOf } from "./links.js";
import { fleetMap } from "./map.js";
import { holdRow, incidentRow, listCard, receiptRow, silenceRow, withSilences } from "./rows.js";
import { badge, clock, counted, groupBy, mark, number, SEVERITIES, someOf, worstFirst } from "./words.js";

const OLD_MAP_MS = 15000;
const MOST_NOTES = 100;

/** Lays the page out, and returns what refreshes each of its parts. */
export default function overviewPage(main) {
  const [verdict, figures, lists, unseen, past] = [h("div"), h("dl.figures"), h("div.stack"), h("div"), h("div.lately")];
  const map = fleetMap();
  main.replaceChildren(h("header.banner", verdict, figures), h("div.overview", lists, h("div.stack", map.element, unseen, past)));
  let now, sight, fleet;

  function draw() {
    if (!now) return;
    const { open, drains, silences } = now;
    const isBlind = Boolean(sight?.blind.length);
    const none = !sight ? "None is open." : isBlind ? "None is open, but Rackwatch is blind, so a fault would not show here."
      : sight.nothing_judged ? "None is open, but no detector has had anything to judge yet." : "Nothing is wrong that Rackwatch can see.";
    show(verdict, [open.items.map((incident) => incident.severity), open.next, isBlind], () => summary(open, isBlind));
    show(lists, [now, none], () => [
      listCard("Incidents", open.items.map(incidentRow), { none, link: pageLink("All incidents", "incidents") }),
      drains.items.length > 0 && listCard("Drains", drains.items.toSorted(personFirst).map(holdRow), { link: pageLink("Work queue", "queue") }),
      silences.items.length > 0 && listCard("Silences", silences.items.map(silenceRow), { id: "silences" }),
    ]);
    const unheard = fleet ? unheardNodes(fleet) : [];
    show(unseen, [sight, unheard], () => unseenCard(sight, unheard));
  }

  async function refreshLists() {
    const [open, drains, silences] = await Promise.all([
      withSilences(ask("incidents?open=1&limit=1000")), ask("drains?open=1&limit=1000"), ask("silences?open=1"),
    ]);
    open.items.sort(worstFirst);
    const isFirst = !now;
    now = { open, drains, silences };
    draw();
    if (isFirst && location.hash === "#silences") document.getElementById("silences")?.scrollIntoView();
    map.setTrouble(open.items, drains.items);
  }

  async function refreshPast() {
    const [resolved, audit] = await Promise.all([ask("incidents?resolved=1&limit=3"), ask("audit?limit=3")]);
    show(past, [resolved.items, audit.items], () => [
      resolved.items.length > 0 && listCard("Lately resolved", resolved.items.map(incidentRow), { link: pageLink("All resolved", "incidents", { state: "resolved" }) }),
      audit.items.length > 0 && listCard("Latest commands", audit.items.map(receiptRow), { link: pageLink("Audit trail", "audit") }),
    ]);
  }

  async function refreshMap() {
    fleet = await ask("console/fleet");
    const isEmpty = fleet.groups.every((group) => group.nodes.every(([, gpus]) => !Object.keys(gpus).length));
    refreshMap.caveat = isEmpty ? "No GPU on the map" : nowMs() - Date.parse(fleet.at) > OLD_MAP_MS && `Map as of ${clock(fleet.at)} UTC`;
    map.setFleet(fleet);
    show(figures, fleet.at, () => totals(fleet));
    draw();
  }

  addEventListener("sight", ({ detail }) => draw((sight = detail)));
  return [refreshLists, refreshPast, refreshMap];
}

const pageLink = (label, section, query = {}) => h("a", { href: urlOf(section, null, query), "data-key": label }, label);

const personFirst = (a, b) => Boolean(b.account.todo) - Boolean(a.account.todo) || (b.state === "waiting") - (a.state === "waiting");

function summary({ items, next }, isBlind) {
  const title = items.length ? `${next ? "Over " : ""}${counted(items.length, "open incident")}` : isBlind ? "Rackwatch is blind" : "No open incidents";
  document.title = `${title} · Rackwatch`;
  const bySeverity = groupBy(items, (incident) => incident.severity);
  const badges = SEVERITIES.filter((each) => bySeverity.has(each)).map((severity) =>
    h("a.bare", { href: urlOf("incidents", null, { state: "open", severity }), "data-key": severity }, badge(severity, `${bySeverity.get(severity).length} ${severity}`)));
  return h("div.verdict", h("h1.headline", title), badges);
}

function totals({ groups, metrics }) {
  const nodes = groups.flatMap((group) => group.nodes);
  const gpus = nodes.flatMap(([node, own]) => Object.entries(own).map(([part, readings]) => ({ node, part, readings })));
  const [heat, watts] = ["temperature_c", "power_w"].map((metric) => ({ readings }) => readings[metrics.indexOf(metric)]);
  const hottest = gpus.filter((gpu) => heat(gpu) != null).reduce((a, b) => (a && heat(a) >= heat(b) ? a : b), null);
  const silent = nodes.filter(([, own]) => !Object.keys(own).length).length;
  const figure = (label, value) => h("div", h("dt", label), h("dd", value));
  return [
    figure("GPUs reporting", number(gpus.length)),
    silent > 0 && figure("Nodes not heard", number(silent)),
    hottest && figure("Hottest", h("a.bare", { href: urlOf("nodes", hottest.node), title: `${hottest.node}/${hottest.part}`, "data-key": "hottest" }, `${heat(hottest)} °C`)),
    gpus.some((gpu) => watts(gpu) != null) && figure("GPU power", `${number(gpus.reduce((sum, gpu) => sum + watts(gpu), 0) / 1000)} kW`),
  ];
}

/** The nodes whose readings are missing or late, in groups that have one reason. */
function unheardNodes({ groups, notes }) {
  const nodes = groups.flatMap((group) => group.nodes).filter(([node, gpus]) => Object.hasOwn(notes, node) || !Object.keys(gpus).length);
  const whyOf = (node) => (Object.hasOwn(notes, node) ? notes[node] : "In the site file, but with no recent reading from a GPU.");
  return [...groupBy(nodes.map(([node]) => node), whyOf)].slice(0, MOST_NOTES);
}

function unseenCard(sight, unheard) {
  const { troubles = [], gaps = [] } = sight ?? {};
  const someLinks = (nodes) => [nodes.slice(0, 4).map((node, index) => [index > 0 && ", ", nodeLink(node)]), nodes.length > 4 && ` and ${number(nodes.length - 4)} more`];
  const rows = [
    ...troubles.map((why) => h("li", mark("warning"), h("p.detail", why))),
    ...unheard.map(([why, nodes]) => h("li", mark("warning"), h("div", h("p", someLinks(nodes)), h("p.detail", why)))),
  ];
  const idle = gaps.flatMap((gap) => gap.detectors).length;
  const foot = idle > 0 && folded(`${counted(idle, "detector")} with nothing to judge`, "gaps", h("ul.rows", gaps.map(({ why, advice, detectors }) =>
    h("li", mark("plain"), h("div", h("b", why), h("p.detail", advice), h("p.quiet", someOf(detectors, 6)))))));
  return (rows.length > 0 || foot) && listCard("Blind spots", rows, { most: 4, foot });
}
