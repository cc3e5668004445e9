// The front page: what is wrong now, what is out of service, and the map.

import { ask } from "./api.js";
import { folded, h, show } from "./dom.js";
import { incidentUrl } from "./links.js";
import { fleetMap } from "./map.js";
import { holdRow, incidentRow, silenceRow } from "./rows.js";
import { ago, badge, counted, dated, groupBy, mark, number, SEVERITIES, titleOf, worstFirst } from "./words.js";

const UNFOLDED = 6;

/** Lays the page out, and returns what refreshes each of its parts. */
export default function overviewPage(main) {
  const [verdict, figures, lists] = [h("div"), h("dl.figures"), h("div.stack")];
  const map = fleetMap();
  main.replaceChildren(h("header.banner", verdict, figures), h("div.overview", lists, map.element));

  async function refreshLists() {
    const paths = ["incidents?open=1&limit=1000", "incidents?limit=20", "drains?open=1&limit=1000", "silences?open=1"];
    const [open, recent, drains, silences] = await Promise.all(paths.map((path) => ask(path)));
    open.items.sort(worstFirst);
    const resolved = recent.items.filter((incident) => incident.resolved_at);
    show(verdict, [open.items.map((incident) => incident.severity), open.next], () => summary(open));
    show(lists, [open, resolved, drains, silences], () => [
      list("Incidents", open.items.map(incidentRow), "Nothing is wrong that Rackwatch can see."),
      drains.items.length > 0 && list("Drains", drains.items.toSorted(waitingFirst).map(holdRow)),
      silences.items.length > 0 && list("Silences", silences.items.map(silenceRow)),
      resolved.length > 0 && folded("Lately resolved", "resolved", h("ul.rows.card", resolved.map(incidentRow))),
    ]);
    map.setTrouble(open.items, drains.items);
  }

  async function refreshMap() {
    const fleet = await ask("console/fleet");
    map.setFleet(fleet);
    show(figures, fleet.at, () => totals(fleet));
  }

  return [refreshLists, refreshMap];
}

function summary({ items, next }) {
  const title = items.length ? `${next ? "Over " : ""}${counted(items.length, "open incident")}` : "No open incidents";
  document.title = `${title} · Rackwatch`;
  const bySeverity = groupBy(items, (incident) => incident.severity);
  const badges = SEVERITIES.filter((each) => bySeverity.has(each)).map((each) => badge(each, `${bySeverity.get(each).length} ${each}`));
  return h("div.verdict", h("h1.headline", title), badges);
}

function totals({ groups, metrics }) {
  const nodes = groups.flatMap((group) => group.nodes).map(([, gpus]) => Object.values(gpus));
  const gpus = nodes.flat();
  const column = (metric) => gpus.map((gpu) => gpu[metrics.indexOf(metric)]).filter((value) => value != null);
  const [heat, watts] = [column("temperature_c"), column("power_w")];
  const silent = nodes.filter((node) => !node.length).length;
  const figure = (label, value) => h("div", h("dt", label), h("dd", value));
  return [
    figure("GPUs reporting", number(gpus.length)),
    silent > 0 && figure("Nodes not heard", number(silent)),
    heat.length > 0 && figure("Hottest", `${heat.reduce((a, b) => Math.max(a, b))} °C`),
    watts.length > 0 && figure("GPU power", `${number(watts.reduce((a, b) => a + b) / 1000)} kW`),
  ];
}

function list(title, rows, empty) {
  return h("section.card",
    h("h2", title),
    rows.length ? h("ul.rows", rows.slice(0, UNFOLDED)) : h("p.quiet", empty),
    rows.length > UNFOLDED && folded(`${number(rows.length - UNFOLDED)} more`, title, h("ul.rows", rows.slice(UNFOLDED))),
  );
}

const waitingFirst = (a, b) => (b.state === "waiting") - (a.state === "waiting");
