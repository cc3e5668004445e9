// The report: the service's tables as it gives them, under their headline figures.

import { ask, withQuery } from "./api.js";
import { folded, h, show } from "./dom.js";
import { incidentUrl, jobLink, placeLink } from "./links.js";
import { range, rangePicker, rangeQuery } from "./range.js";
import { badge, capitalised, dated, duration, number, ownerOf, titleOf } from "./words.js";

const USUAL_RANGE = "7d";
const EVERY_MS = 300e3; // It reads every minute of every GPU.
const PATIENCE_MS = 600e3; // The service goes on with a report that we have given up on.
const SHOWN_ROWS = 12; // The rest of a table is folded away.
const WIDE = ["holds", "incidents"];
const STACKED = [...WIDE, "jobs", "rules"]; // On a phone.
const LEFT_OUT = { holds: ["state"], incidents: ["incident"] }; // The detail words the one, and the kind links to the other.

// Hours that are a length of time, which reads better as "68 s" than as 0.019.
const isSpan = (name) => name.includes("hours") && !name.includes("gpu_hours");

const label = (name) => capitalised((isSpan(name) ? name.replace("hours", "time") : name).replace("gpu_hours", "GPU-hours").replace("gpus", "GPUs").replace("_pct", " %").replaceAll("_", " "));

const figure = (value) => (value === null ? "n/a" : value.toLocaleString("en", { maximumFractionDigits: 3 }));

const minute = (moment) => dated(moment).slice(0, 16);

function headline({ start, end, sections }, wantedStart) {
  const named = Object.fromEntries(sections.map((section) => [section.name, section]));
  const figures = Object.fromEntries(["availability", "failures", "mended"].flatMap((name) => named[name].rows));
  const { availability_pct: availablePct, gpu_hours_unknown: unknownH, nodes_drained: drained } = figures;
  const isMeasured = availablePct !== null;
  const [[, incidents]] = named.incident_totals.rows;
  const [[, jobs]] = named.jobs.rows;
  const [[, , returnH]] = named.returns.rows;
  const shares = [["available", figures.gpu_hours_available], ["lost", figures.gpu_hours_lost], ["unknown", unknownH]];
  const tiles = [
    ["GPUs", figures.gpus],
    ["Incidents", incidents],
    ["Failures", figures.failures],
    ["Jobs affected", jobs],
    ["Mended unaided", drained ? `${number(figures.mended_unaided)} of ${number(drained)}` : "None drained"],
    ["Fault to return, median", returnH === null ? "None returned" : duration(returnH * 3600e3)],
  ];
  const isLate = start !== end && Date.parse(start) > Date.parse(wantedStart);
  return h("section.card.week-headline", { "aria-label": "Headline figures" },
    h("p.quiet", start === end ? "The store has no history in this range." : `${minute(start)} to ${minute(end)} UTC${isLate ? ". The store's history begins there." : ""}`),
    h("p.headline", isMeasured ? `${figures.availability_at_most_pct > availablePct ? "At least " : ""}${figure(availablePct)}% available` : "Availability was not measured"),
    isMeasured && [
      h("div.shares", { "aria-hidden": "true" }, shares.filter(([, hours]) => hours > 0).map(([name, hours]) => {
        const part = h(`span.${name}`);
        part.style.flexGrow = (1000 * hours) / figures.gpu_hours;
        return part;
      })),
      h("p.legend", shares.map(([name, hours]) => h("span", h(`span.key.${name}`), `${figure(hours)} GPU-hours ${name}`))),
    ],
    h(unknownH || !isMeasured || figures.listed_nodes_not_heard ? "p.caution" : "p.quiet", named.availability.note),
    h("dl.figures", tiles.map(([name, value]) => h("div", h("dt", name), h("dd", value === null ? "Not measured" : typeof value === "number" ? number(value) : value)))),
  );
}

/** What a cell shows. `row` has its row's cells by their columns. */
function cell(column, row, { start, end, places }) {
  const value = row[column];
  if (value !== null && isSpan(column === "value" ? row.figure : column)) return duration(value * 3600e3);
  if (typeof value !== "string") return column === "waits_for" ? "–" : figure(value);
  if (value.startsWith("(")) return capitalised(value.replace(/^\((.*)\)$/, "$1"));
  switch (column) {
    case "figure": return label(value);
    case "job": return jobLink(value, {});
    case "severity": return badge(value);
    case "opened_at": return minute(value);
    case "kinds": return value.split(" ").filter(Boolean).map(titleOf).join(", ");
    case "kind": return row.incident ? h("a", { href: incidentUrl(row.incident), "data-key": row.incident }, titleOf(value)) : titleOf(value);
    case "cause": return titleOf(value);
    case "rule": return value;
    case "target":
    case "unheard":
      if (row.kind?.startsWith("job.")) return jobLink(value, {});
      return Object.hasOwn(places, ownerOf(value)) ? placeLink(places[ownerOf(value)], value, { start, end }) : value;
    default: return capitalised(value);
  }
}

function table(section, rows, report) {
  const columns = section.columns.filter((column) => !LEFT_OUT[section.name]?.includes(column));
  const named = rows.map((cells) => Object.fromEntries(section.columns.map((column, index) => [column, cells[index]])));
  const classOf = (column) => (column === "waits_for" || named.some((row) => typeof row[column] === "string") ? "text" : null);
  return h("div.scrolls", { tabindex: columns.length > 3 ? 0 : null, role: "group", "aria-label": section.title, "data-key": `${section.name} ${rows[0][0]}` },
    h(STACKED.includes(section.name) ? "table.stacked" : "table",
      columns[0] !== "figure" && h("thead", h("tr", columns.map((column) => h("th", { scope: "col", class: classOf(column) }, label(column))))),
      h("tbody", named.map((row) => h("tr", columns.map((column) =>
        h("td", { class: classOf(column), "data-column": column, "data-label": label(column) }, cell(column, row, report)))))),
    ),
  );
}

function tableCard(section, report) {
  const { name, title, definition, rows, note } = section;
  const isUnmeasured = note?.startsWith("Not measured");
  const [first, rest] = [rows.slice(0, SHOWN_ROWS), rows.slice(SHOWN_ROWS)];
  return h("section.card", { id: name },
    h("h2", title),
    name !== "availability" && note && h("p.caution", note),
    rows.length ? !(isUnmeasured && rows.length === 1) && table(section, first, report) : !note && h("p.quiet", "None."),
    rest.length > 0 && folded(`${number(rest.length)} more`, `${name} more`, table(section, rest, report)),
    folded("How this is counted", `${name} definition`, h("p.quiet", definition)),
  );
}

export default function reportPage(main) {
  document.title = "Report · Rackwatch";
  const body = h("div.stack.week", h("p.empty", "Working out the report…"));
  main.replaceChildren(h("header.banner", h("h1.headline", "Report"), rangePicker(USUAL_RANGE, ["24h", "7d", "14d", "30d", "90d"])), body);
  let drawn;

  async function refresh() {
    const [asked, wanted] = [JSON.stringify(rangeQuery()), range(USUAL_RANGE)];
    body.ariaBusy = asked !== drawn || null; // Another range's figures must not pass for these.
    const report = await ask(withQuery("report", wanted), null, { patienceMs: PATIENCE_MS });
    if (asked !== JSON.stringify(rangeQuery())) return;
    const cards = (isWide) => report.sections.filter(({ name }) => WIDE.includes(name) === isWide).map((each) => tableCard(each, report));
    show(body, report, () => [headline(report, wanted.start), cards(true), h("div.week-tables", cards(false))]);
    [drawn, body.ariaBusy] = [asked, null];
    refresh.caveat = `Report to ${minute(report.end)} UTC`;
  }
  refresh.everyMs = EVERY_MS;
  return [refresh];
}
