// The map of racks: its controls, its keyboard, and the table behind each rack.

import { openDialog } from "./dialogs.js";
import { h, show } from "./dom.js";
import { incidentUrl, nodeLink, rackLink, urlOf } from "./links.js";
import { paint, readPalette, sizeFor } from "./tiles.js";
import { counted, groupBy, hostOf, mark, number, ownerOf, someOf, tailOf, titleOf } from "./words.js";

// Without a `high`, the scale ends at the fleet's highest reading.
const MEASURES = {
  temperature_c: { label: "Temperature", unit: "°C", low: 30, high: 90 },
  utilization_pct: { label: "Utilisation", unit: "%", low: 0, high: 100 },
  power_w: { label: "Power", unit: "W", low: 0 },
  sm_clock_mhz: { label: "SM clock", unit: "MHz", low: 0 },
};

const naturally = new Intl.Collator("en", { numeric: true }).compare;

export function fleetMap() {
  let fleet, view, opened;
  let sought = { text: "", names: new Set() };
  let trouble = { incidents: [], bySubject: new Map(), byTarget: new Map(), out: new Set() };
  const tiles = new Map();
  const measure = h("select", { "aria-label": "Measure", onchange: draw },
    Object.entries(MEASURES).map(([value, { label }]) => h("option", { value }, label)));
  const troubled = h("input", { type: "checkbox", onchange: draw });
  const grid = h("div.racks", { role: "toolbar", "aria-label": "Racks", onkeydown: moveFocus, onfocusin: ({ target }) => setTabStop(target) });
  const [note, legend] = [h("p.quiet", "Reading the fleet…"), h("p.legend")];
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
  addEventListener("searched", ({ detail: { text, items } }) => {
    // A GPU is marked alone, although its node is offered too.
    const places = items[0]?.type === "gpu" ? items.filter((each) => each.type === "gpu") : items;
    sought = { text: text.toLowerCase(), names: new Set(places.map((each) => each.name)) };
    draw();
  });

  const isSought = (name) => Boolean(sought.text) && (sought.names.has(name) || name.toLowerCase().includes(sought.text));

  /** All of them, if the search is for something that is not on the map. */
  function soughtRacks() {
    const owners = new Set([...sought.names].map(ownerOf));
    const found = fleet.groups.filter((rack) => [rack.name, rack.cdu, ...rack.nodes.map(([node]) => node)].some((name) => owners.has(name) || isSought(name)));
    return found.length ? found : fleet.groups;
  }

  function incidentsOf({ name, cdu, nodes }) {
    const own = new Set([name, ...nodes.map(([node]) => node)].flatMap((each) => trouble.bySubject.get(each) ?? []));
    return trouble.incidents.filter((each) => own.has(each) || each.target === cdu);
  }

  function draw() {
    if (!fleet) return;
    const found = soughtRacks();
    const racks = found.filter((rack) => !troubled.checked || incidentsOf(rack).length);
    const column = fleet.metrics.indexOf(measure.value);
    const highest = () => fleet.groups.flatMap((rack) => rack.nodes).flatMap(([, gpus]) => Object.values(gpus)).reduce((most, gpu) => Math.max(most, gpu[column]), 1);
    view = {
      ...MEASURES[measure.value],
      high: MEASURES[measure.value].high ?? highest(),
      column,
      size: sizeFor(racks.reduce((sum, rack) => sum + rack.nodes.length * Math.max(rack.parts.length, 4), 0)),
      palette: readPalette(),
      severityOf: (node, part) => (trouble.byTarget.get(`${node}/${part}`) ?? trouble.byTarget.get(node))?.[0].severity,
      isOut: (node) => trouble.out.has(node),
      isMarked: (node, part) => isSought(node) || sought.names.has(`${node}/${part}`),
      noteOn: (node) => Object.hasOwn(fleet.notes, node) && fleet.notes[node],
    };
    grid.classList.toggle("dense", !view.size.numbers);
    const buttons = racks.map(drawTile);
    if (buttons.length !== grid.children.length || buttons.some((each, i) => each !== grid.children[i])) {
      const focused = buttons.find((each) => each === document.activeElement);
      grid.replaceChildren(...buttons);
      setTabStop(focused ?? buttons[0]);
      focused?.focus();
    }
    note.textContent = !fleet.groups.length ? `No GPU has reported in the last ${fleet.fresh_s} s. Start an agent with: rackwatch collect`
      : !racks.length ? "None of these racks has an incident." : found.length < fleet.groups.length ? "Only the racks that fit the search are shown." : "";
    show(legend, [view.low, view.high, view.unit, sought.text], () => [
      h("span", `${view.low}`, h("i.key.ramp"), `${number(view.high)} ${view.unit}`),
      h("span", h("i.key.faulty"), "incident"),
      h("span", h("i.key.out"), "drained"),
      sought.text && h("span", h("i.key.sought"), "found"),
      h("span", "– no reading"),
    ]);
    opened?.();
  }

  function drawTile(rack) {
    if (!tiles.has(rack.name)) {
      tiles.set(rack.name, h("button.rack", { onclick: () => openRack(rack.name) }, h("span"), h("canvas")));
    }
    const tile = tiles.get(rack.name);
    const incidents = incidentsOf(rack);
    const severity = incidents[0]?.severity;
    const said = someOf(incidents.map((each) => `${each.severity}: ${titleOf(each.kind)} on ${each.target}`)) || "no incident";
    const marked = sought.text ? rack.nodes.map(([node]) => node).filter((node) => ["", ...rack.parts].some((part) => view.isMarked(node, part))) : [];
    tile.className = `rack ${severity ?? ""} ${rack.parts.length > 4 ? "wide" : ""}`;
    tile.title = tile.ariaLabel = `${rack.name}, ${counted(rack.nodes.length, "node")}, ${said}${marked.length ? `, found ${someOf(marked)}` : ""}`;
    const name = rack.is_rack ? rack.name : `${hostOf(rack.nodes[0][0])}+`;
    const label = view.size.numbers ? name : tailOf(name, (severity ? 4 : 6) * Math.ceil(rack.parts.length / 4 || 1));
    show(tile.firstChild, [label, severity], () => [severity && mark(severity), h("span", label)]);
    paint(tile.lastChild, rack, view);
    return tile;
  }

  // The whole map is one stop for Tab, and the arrows move within it.
  function setTabStop(tile) {
    for (const each of grid.children) each.tabIndex = each === tile ? 0 : -1;
  }

  function moveFocus(event) {
    const all = [...grid.children];
    const perRow = all.filter((each) => each.offsetTop === all[0].offsetTop).length;
    const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -perRow, ArrowDown: perRow, Home: -all.length, End: all.length }[event.key];
    if (!step) return;
    event.preventDefault();
    all[Math.min(Math.max(all.indexOf(event.target) + step, 0), all.length - 1)].focus();
  }

  function openRack(name) {
    const [links, table] = [h("ul.rows"), h("div.scrolls", { tabindex: 0, role: "group", "aria-label": "Readings" })];
    opened = () => {
      const rack = fleet.groups.find((each) => each.name === name);
      if (!rack) return;
      show(links, incidentsOf(rack), (incidents) => incidents.map(({ id, severity, kind, target }) =>
        h("li", mark(severity), h("a", { href: incidentUrl(id), "data-key": `rack ${id}` }, `${titleOf(kind)} on ${target}`))));
      show(table, [rack, view.label, trouble.digest, fleet.notes], () => rackTable(rack, view));
    };
    opened();
    const { is_rack: isRack, cdu } = fleet.groups.find((each) => each.name === name);
    const pages = isRack && h("p", h("a", { href: urlOf("racks", name) }, "Its history and commands"), cdu && [" · cooled by ", rackLink(cdu)]);
    const dialog = openDialog(isRack ? `Rack ${name}` : "Nodes in no rack", pages, links, table, h("p.buttons", h("button", { onclick: () => dialog.close() }, "Close")));
    dialog.addEventListener("close", () => (opened = null));
  }

  return {
    element: h("section.card.map",
      h("div.controls", h("h2", "Fleet"), measure, h("label.check", troubled, "Only with incidents")),
      note, grid, legend,
    ),
    setFleet(given) {
      if (given.at === fleet?.at) return;
      for (const rack of given.groups) {
        rack.parts = [...new Set(rack.nodes.flatMap(([, gpus]) => Object.keys(gpus)))].sort(naturally);
      }
      fleet = given;
      draw();
    },
    /** `incidents` must come worst first. */
    setTrouble(incidents, drains) {
      const out = drains.filter((each) => ["draining", "held", "releasing"].includes(each.state)).flatMap((each) => each.nodes);
      const digest = JSON.stringify([incidents, out]);
      if (digest === trouble.digest) return;
      const bySubject = new Map();
      for (const each of incidents) {
        for (const name of new Set([each.target, ...each.members].map(ownerOf))) {
          bySubject.set(name, [...(bySubject.get(name) ?? []), each]);
        }
      }
      const byTarget = groupBy(incidents, (each) => each.target);
      // A rack's failed GPUs share one incident, and each is still ringed.
      for (const each of incidents.filter(({ kind, target, rack }) => kind.startsWith("gpu.") && target === rack)) {
        for (const member of each.members) if (!each.recovered?.includes(member) && !byTarget.has(member)) byTarget.set(member, [each]);
      }
      trouble = { digest, incidents, bySubject, byTarget, out: new Set(out) };
      draw();
    },
  };
}

function rackTable({ nodes, parts }, { label, unit, column, severityOf, isOut, isMarked, noteOn }) {
  const cell = (node, gpus, part) => {
    const severity = severityOf(node, part);
    return h(isMarked(node, part) ? "td.sought" : "td", severity && [mark(severity), h("span.unseen", severity)], ` ${gpus[part]?.[column] ?? "–"}`);
  };
  return h("table",
    h("caption.quiet", `${label}, ${unit}`),
    h("tr", ["Node", ...parts].map((name) => h("th", { scope: "col" }, name))),
    nodes.map(([node, gpus]) => [
      h("tr", h("th", { scope: "row" }, nodeLink(node), isOut(node) && h("span.quiet", " drained")), parts.map((part) => cell(node, gpus, part))),
      noteOn(node) && h("tr", h("td.note.quiet", { colspan: parts.length + 1 }, noteOn(node))),
    ]),
  );
}
