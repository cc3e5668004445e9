// Things over time: a metric with its peers and limits, and lanes of what happened.

import { h, svg } from "./dom.js";
import { clock, counted, dated, number } from "./words.js";

const PLOT_HEIGHT = 190;
const EDGE = { top: 18, right: 10, bottom: 22 };
const SHARED = { left: 62, height: 150, top: 8 }; // Figures that share an axis must line up.
const LANE = { row: 18, rows: 3, gap: 6 };
const HUES = 8;
const DAY_MS = 86400e3;
const TICKS_S = [5, 10, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400, 172800, 604800, 1209600];
const PEER_NOUNS = { gpu: "GPU", link: "port", power: "feed" };

/** A plot has one device's `values`, or several `lines`. With `axis`, `[startMs, endMs]`, it lines up with others. */
export function plotFigure(plot, openedMs, axis) {
  const { peers, times_ms: times } = plot;
  const lines = plot.lines ?? (plot.values ? [{ label: plot.device, values: plot.values }] : []);
  const subjects = lines.length ? lines.map((line) => line.values) : [peers.median];
  const known = times.map((_, i) => i).filter((i) => [...subjects, peers?.median].some((values) => values?.[i] != null));
  const amount = (value) => (value == null ? "–" : `${number(value)} ${plot.unit}`.trim());
  const when = (moment) => (axis && axis[1] - axis[0] > DAY_MS / 2 ? dated(moment).slice(5, 16) : clock(moment));
  const readout = h("span.readout");
  const others = peers && (peers.label ?? counted(peers.count, `${plot.device ? "other " : ""}${PEER_NOUNS[peers.kind] ?? peers.kind}`));
  const ends = subjects.map((values, n) => {
    const own = known.filter((i) => values[i] != null);
    return `${lines[n]?.label ?? `median of ${others}`}: from ${amount(values[own[0]])} at ${when(times[own[0]] ?? 0)} to ${amount(values[own.at(-1)])}`;
  });
  const frame = h(axis ? "div.frame.shared" : "div.frame", { tabindex: 0, role: "img", "aria-label": `${plot.title}, ${ends.join("; ")}`, "data-key": plot.metric });
  const readings = lines.map(() => lines.length > 1 && h("b"));
  let [chosen, chart] = [known.length - 1, null];

  function choose(place) {
    chosen = Math.min(Math.max(place, 0), known.length - 1);
    const i = known[chosen];
    const usual = lines.length && peers?.median[i] != null ? `${axis ? "median" : "peers"} ${number(peers.median[i])} · ` : "";
    readout.replaceChildren(lines.length > 1 ? plot.unit && `${plot.unit} ·` : h("b", amount(subjects[0][i])), ` ${usual}${when(times[i])}`);
    subjects.forEach((values, n) => {
      if (readings[n]) readings[n].textContent = values[i] == null ? "–" : number(values[i]);
      chart?.dots[n].setAttribute("transform", values[i] == null ? "scale(0)" : `translate(${chart.x(times[i])} ${chart.y(values[i])})`);
    });
  }

  frame.addEventListener("pointermove", ({ clientX }) => {
    const x = clientX - frame.getBoundingClientRect().left;
    const place = known.findIndex((i) => chart.x(times[i]) >= x);
    choose(place < 0 ? Infinity : place);
  });
  frame.addEventListener("pointerleave", () => choose(Infinity));
  frame.addEventListener("keydown", (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity }[event.key];
    if (!step) return;
    event.preventDefault();
    choose(chosen + step * (event.shiftKey ? 10 : 1));
  });
  whenResized(frame, (width) => {
    chart = drawChart(plot, lines, openedMs, axis, width);
    frame.replaceChildren(chart.picture);
    choose(chosen);
  });
  choose(chosen);
  const key = (style, ...label) => h("span", h(`i.key.${style}`), label);
  return h("figure.plot.card",
    h("figcaption", h("h3", { title: plot.metric }, plot.title, plot.note && h("span.quiet", ` ${plot.note}`)), readout),
    frame,
    h("p.legend", lines.map(({ label }, n) => key(`subject.hue${n % HUES}`, label, readings[n])), peers && key("peers", `${others}: range and median`)),
  );
}

function whenResized(frame, draw) {
  let drawn = 0;
  new ResizeObserver(([entry]) => {
    const width = Math.floor(entry.contentRect.width);
    if (width && width !== drawn) draw((drawn = width));
  }).observe(frame);
}

const svgText = (x, y, anchor, words, style) => svg("text", { x, y, "text-anchor": anchor, class: style }, words);

function drawChart(plot, lines, openedMs, axis, width) {
  const { times_ms: times, peers } = plot;
  const limits = Object.entries(plot.limits);
  const readings = [...lines.map((line) => line.values), peers?.low, peers?.high, limits.map(([, value]) => value)].flat();
  const levels = levelsFor(readings.filter((value) => value != null), plot.counts);
  const notation = axis && levels.at(-1) >= 1e6 ? "compact" : "standard";
  const label = (value) => value.toLocaleString("en", { maximumSignificantDigits: 12, notation });
  const { left, height, top } = axis ? SHARED : { left: 12 + 7 * Math.max(...levels.map((level) => label(level).length)), height: PLOT_HEIGHT, top: EDGE.top };
  const [right, bottom] = [width - EDGE.right, height - EDGE.bottom];
  const [start, end] = axis ?? [Math.min(times[0], openedMs - 5000), Math.max(times.at(-1), openedMs + 5000)];
  const x = within(start, end, left, right);
  const y = scale(levels[0], levels.at(-1), bottom, top);
  const points = (values, run) => run.map((i) => `${x(times[i])},${y(values[i])}`);
  const runs = (values) => runsOf(times, values, plot.gap_ms);
  const line = (values, style) => svg("path", { class: style, d: runs(values).map((run) => `M${points(values, run).join("L")}h0`).join("") });
  const band = (run) => `M${[...points(peers.high, run), ...points(peers.low, run).reverse()].join("L")}Z`;
  const across = (value, style) => svg("path", { class: style, d: `M${left},${y(value)}H${right}` });
  const opened = !axis && x(openedMs);
  const dots = (lines.length ? lines : [peers]).map((_, n) => svg("circle", { r: lines.length > 1 ? 2.8 : 3.5, class: `dot hue${n % HUES}` }));
  const picture = svg("svg", { width, height, "aria-hidden": "true" },
    opened && svg("rect", { class: "after", x: opened, y: top, width: right - opened, height: bottom - top }),
    levels.map((level) => [across(level, "grid"), svgText(left - 7, y(level) + 4, "end", label(level))]),
    timeLabels(start, end, x, width, height),
    peers && [svg("path", { class: "band", d: runs(peers.median).map(band).join("") }), line(peers.median, lines.length ? "median" : "subject")],
    opened && [svg("path", { class: "opened", d: `M${opened},${top - 4}V${bottom}` }), svgText(Math.min(opened, width - 24), top - 8, "middle", "began", "strong")],
    limits.map(([, value]) => across(value, "limit")),
    lines.map(({ values }, n) => line(values, `subject hue${n % HUES}${lines.length > 1 ? " among" : ""}`)),
    limits.map(([name, value], i) => svgText(left + 4 + 100 * i, y(value) - 5, "start", `${name} ${number(value)}`, "named")),
    dots,
  );
  return { picture, dots, x, y };
}

/** `lanes` has each lane's name and marks. A mark has a `start`, an `end` unless it goes on, a `level`, a `label` and maybe an `href`. */
export function lanesFigure(lanes, [start, end], nowMs) {
  const frame = h("div.frame.lanes");
  whenResized(frame, (width) => {
    const x = within(start, end, SHARED.left, width - EDGE.right);
    let top = LANE.gap;
    const drawn = lanes.map(([name, marks]) => {
      const taken = []; // How far each row is filled. What fits in none overlaps in the last.
      const bars = marks.toSorted((a, b) => Date.parse(a.start) - Date.parse(b.start)).map((mark) => {
        const left = Math.min(x(Date.parse(mark.start)), width - EDGE.right - 4);
        const length = Math.max(4, x(mark.end ? Date.parse(mark.end) : nowMs) - left);
        const free = taken.findIndex((filled) => filled <= left + 1);
        const row = free < 0 ? Math.min(taken.length, LANE.rows - 1) : free;
        taken[row] = Math.max(taken[row] ?? 0, left + length);
        return laneBar(mark, left, top + row * LANE.row, length);
      });
      const heading = [svg("path", { class: "grid", d: `M0,${top - LANE.gap / 2 - 1}H${width - EDGE.right}` }), svgText(0, top + 12, "start", name)];
      top += taken.length * LANE.row + LANE.gap;
      return [heading, bars];
    });
    const height = top + EDGE.bottom - LANE.gap;
    // It is only a picture: the list beside it has the same marks and links, for a keyboard.
    requestAnimationFrame(() => frame.replaceChildren(svg("svg", { width, height, "aria-hidden": "true" }, drawn, timeLabels(start, end, x, width, height))));
  });
  frame.style.minHeight = `${lanes.length * (LANE.row + LANE.gap) + EDGE.bottom}px`;
  return frame;
}

function laneBar({ level, label, href }, x, y, width) {
  const room = Math.floor((width - 10) / 6.4);
  const words = label.length <= room ? label : room > 8 && `${label.slice(0, room - 1)}…`;
  return svg(href ? "a" : "g", { class: `span ${level}`, href, tabindex: href && -1 },
    svg("title", {}, label),
    svg("rect", { x, y, width, height: LANE.row - 2, rx: 2, class: width < 12 && "brief" }),
    words && svgText(x + 5, y + 12, "start", words),
  );
}

const within = (start, end, left, right) => (moment) => scale(start, end, left, right)(Math.min(Math.max(moment, start), end));

const scale = (from, to, start, end) => (value) => +(start + ((value - from) / (to - from)) * (end - start)).toFixed(1);

/** Round values that enclose the readings. Sensor noise is not blown up to fill the plot. */
function levelsFor(readings, whole) {
  let [low, high] = [Math.min(...readings), Math.max(...readings)];
  const slack = Math.max(0, (whole ? 1 : Math.abs(high) / 10 || 1) - (high - low));
  [low, high] = whole || low === 0 ? [low, high + slack] : [low - slack / 2, high + slack / 2];
  const rough = Math.max((high - low) / 4, whole ? 1 : 0, Math.abs(high) * 1e-11);
  const step = [1, 2, 5, 10].map((each) => each * 10 ** Math.floor(Math.log10(rough))).find((each) => each >= rough);
  const first = Math.floor(low / step);
  return Array.from({ length: Math.max(2, Math.ceil(high / step) - first + 1) }, (_, i) => (first + i) * step);
}

function timeLabels(start, end, x, width, height) {
  const rough = (end - start) / 1000 / ((x(end) - x(start)) / 75);
  const step = 1000 * (TICKS_S.find((each) => each >= rough) ?? 86400 * Math.ceil(rough / 86400));
  const first = Math.ceil(start / step);
  const words = (moment) =>
    moment % DAY_MS ? clock(moment).slice(0, step % 60000 ? 8 : 5) : new Date(moment).toLocaleDateString("en-GB", { day: "numeric", month: "short", timeZone: "UTC" });
  return Array.from({ length: Math.floor(end / step) - first + 1 }, (_, i) => (first + i) * step)
    .filter((moment) => x(moment) < width - 26)
    .map((moment) => svgText(x(moment), height - 5, "middle", words(moment)));
}

/** Stretches of readings, so that no line is drawn across a silence. */
function runsOf(times, values, longestMs = Infinity) {
  const known = times.map((_, i) => i).filter((i) => values[i] != null);
  const gaps = known.slice(1).map((i, n) => times[i] - times[known[n]]);
  const joins = Math.min(longestMs, 3 * gaps.toSorted((a, b) => a - b)[gaps.length >> 1]);
  const runs = [];
  known.forEach((i, n) => (n && gaps[n - 1] <= joins ? runs.at(-1).push(i) : runs.push([i])));
  return runs;
}
