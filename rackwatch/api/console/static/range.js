// The time range in a page's address: `?last=6h`, or `?start=TIME&end=TIME`.

import { nowMs } from "./api.js";
import { h } from "./dom.js";

const UNITS_MS = { m: 60e3, h: 3600e3, d: 86400e3 };
const KEYS = ["last", "start", "end"];

export const rangeQuery = () => Object.fromEntries([...new URLSearchParams(location.search)].filter(([key]) => KEYS.includes(key)));

/** `start` and `end`, as the API takes them. `usual`, such as "1h", serves if the address has no range. */
export function range(usual) {
  const { last = usual, start, end = new Date(nowMs()).toISOString() } = rangeQuery();
  if (start) return { start, end };
  const [, count, unit] = last.match(/^(\d{1,4})([mhd])$/) ?? [];
  if (!unit || Number.isNaN(Date.parse(end))) throw new Error("the address needs a range such as last=6h, or a start and an end");
  return { start: new Date(Date.parse(end) - count * UNITS_MS[unit]).toISOString(), end };
}

/** Puts a range in the address, and has the page read again. */
export function setRange(query) {
  const url = new URL(location);
  for (const key of KEYS) url.searchParams.delete(key);
  for (const [key, value] of Object.entries(query)) url.searchParams.set(key, value);
  history.pushState(null, "", url);
  dispatchEvent(new Event("popstate"));
}

export function rangePicker(usual, choices = ["1h", "6h", "24h", "7d", "30d"]) {
  const picker = h("select", { "aria-label": "Time range", onchange: () => setRange({ last: picker.value }) });
  function draw() {
    const { last = usual, start } = rangeQuery();
    picker.replaceChildren(...choices.map((each) => h("option", { value: each, selected: !start && each === last }, `Last ${each}`)));
  }
  addEventListener("popstate", draw);
  draw();
  return picker;
}
