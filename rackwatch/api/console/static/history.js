// What the pages of a node, a rack and a job share: the answer, and the past on one time axis.

import { ask, nowMs } from "./api.js";
import { placeButtons } from "./commands.js";
import { folded, h, show } from "./dom.js";
import { incidentUrl, urlOf } from "./links.js";
import { lanesFigure, plotFigure } from "./plot.js";
import { range, rangePicker, rangeQuery } from "./range.js";
import { holdRow, incidentRow, silenceRow } from "./rows.js";
import { capitalised, clock, dated, duration, groupBy, mark, number } from "./words.js";

const USUAL_RANGE = "1h";
const LANES = ["jobs", "cards", "events", "incidents", "holds", "repairs", "silences"];
const LISTED = 12; // The rest of a timeline is folded away.
const [SOONEST_MS, LATEST_MS] = [10e3, 300e3];

export const card = (title, ...children) => h("section.card", h("h2", title), children);

export const amount = (value, unit = "") => (value == null ? "–" : `${number(value)} ${unit}`.trim());

export const figures = (pairs) => h("dl.figures", pairs.filter(Boolean).map(([name, value]) => h("div", h("dt", name), h("dd", value))));

export function answerCard({ level, headline, detail }, unseen, ...more) {
  return h(`section.card.answer.${level}`,
    h("p.lead", mark(level), headline),
    detail && h("p", detail),
    more,
    unseen.length > 0 && [h("h2", "Not seen"), h("ul.notes", unseen.map((each) => h("li", each)))],
  );
}

const hrefOf = ({ incident, job }) => (incident ? incidentUrl(incident) : job && urlOf("jobs", job, {}));

/** Lanes and plots, one above the other. */
export function charts({ start, end, timeline, plots, unseen_in_range: unseen = [] }) {
  const axis = [Date.parse(start), Date.parse(end)];
  const marks = groupBy(timeline.map((each) => ({ ...each, href: hrefOf(each) })), (each) => each.lane);
  const lanes = LANES.filter((lane) => marks.has(lane)).map((lane) => [capitalised(lane), marks.get(lane)]);
  return h("section.card.charts", { "aria-label": "Over time" },
    lanes.length > 0 && lanesFigure(lanes, axis, nowMs()),
    plots.map((plot) => plotFigure(plot, null, axis)),
    (plots.length || unseen.length ? unseen : ["There are no readings in this range."]).map((each) => h("p.quiet", each)),
  );
}

function timelineCard({ timeline, truncated }) {
  const today = dated(nowMs()).slice(0, 10);
  const entry = (each) => {
    const { start, end, level, label, detail } = each;
    const length = end && Date.parse(end) - Date.parse(start);
    return h("li",
      h("time", { title: dated(start) }, dated(start).startsWith(today) ? clock(start) : dated(start).slice(5, 16)),
      mark(level),
      h("div",
        hrefOf(each) ? h("a", { href: hrefOf(each), "data-key": `${label} ${start}` }, label) : label,
        " ",
        h("span.quiet.lasted", end ? length >= 1000 && `for ${duration(length)}` : "until now"),
        detail && h(hrefOf(each) ? "p.quiet.clamped" : "p.quiet", detail),
      ),
    );
  };
  const list = (entries) => h("ol.timeline", entries.map(entry));
  return card("What happened",
    timeline.length ? list(timeline.slice(0, LISTED)) : h("p.quiet", "Nothing is recorded in this range."),
    timeline.length > LISTED && folded(`${number(timeline.length - LISTED)} earlier`, "earlier", list(timeline.slice(LISTED))),
    truncated && h("p.quiet", "Only the newest are listed. A shorter range has the rest."),
  );
}

function openCard({ incidents, holds, silences }, name) {
  const rows = [
    ...holds.map((hold) => holdRow(hold, { buttons: hold.target !== name })),
    ...incidents.map(incidentRow),
    ...silences.filter((each) => each.id).map(silenceRow), // The site file's windows cannot be ended from here.
  ];
  return rows.length > 0 && card("Open now", h("ul.rows", rows));
}

/** Asks for `path` over the address's range, and drops an answer that another range has overtaken. */
export function reader(path, query, draw, latestMs = LATEST_MS) {
  async function refresh() {
    const asked = JSON.stringify(rangeQuery());
    const answer = await ask(`${path}?${new URLSearchParams(Object.entries(query()).filter(([, value]) => value))}`);
    if (asked !== JSON.stringify(rangeQuery())) return refresh();
    const stepMs = (Date.parse(answer.end) - Date.parse(answer.start)) / 300; // No plot changes sooner.
    refresh.everyMs = Math.min(Math.max(stepMs, SOONEST_MS), latestMs);
    draw(answer);
  }
  return refresh;
}

/** Lays out the page of a node or a rack. Each of `parts` draws what only that sort of place has. */
export function placePage(main, path, { facts, beside, above }) {
  const [top, standing, opened, table, plotted, listed, others] = [h("header.banner"), ...Array.from({ length: 6 }, () => h("div.stack"))];
  const controls = h("div.controls", h("h2", "Over time"), rangePicker(USUAL_RANGE));
  const body = h("div.history", { hidden: true }, standing, h("div.stack.aside", opened, others, listed), h("div.stack.past", controls, table, plotted));
  main.replaceChildren(top, body);

  async function refreshPresent() {
    const place = await ask(`${path}?brief=true`);
    const { name, scope = "node", open } = place;
    document.title = `${name} · Rackwatch`;
    body.hidden = false;
    show(top, [name, place.rack, place.last_heard?.slice(0, 18), open.holds], () => [
      h("div", h("p.facts", facts(place)), h("h1.headline", name)),
      h("p.buttons", placeButtons({ name, scope, holds: open.holds })),
    ]);
    show(standing, [place.answer, place.unseen], () => answerCard(place.answer, place.unseen));
    show(opened, open, () => openCard(open, name));
    show(others, [place.nodes, rangeQuery()], () => beside?.(place));
  }

  const refreshPast = reader(path, () => ({ ...range(USUAL_RANGE), plots: true }), (place) => {
    show(table, [place.gpus, place.peers, place.balance], () => above(place));
    show(plotted, [place.start, place.end, place.timeline, place.plots], () => charts(place));
    show(listed, place.timeline, () => timelineCard(place));
  });
  return [refreshPresent, refreshPast];
}
