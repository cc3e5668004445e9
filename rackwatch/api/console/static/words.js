// How kinds, severities, times and numbers are put to people.

import { h } from "./dom.js";
import { KIND_TITLES } from "./kinds.js";

export const capitalised = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export const titleOf = (kind) => KIND_TITLES[kind] ?? capitalised(kind.replace(/[._]/g, " "));

export const SEVERITIES = ["critical", "warning", "info"];

const rank = ({ severity, kind }) => SEVERITIES.indexOf(severity) - (kind === "coolant.leak" ? 0.5 : 0);

export const worstFirst = (a, b) => rank(a) - rank(b);

/** As `Map.groupBy`, which phones have only lately. */
export function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.get(key)?.push(item)) groups.set(key, [item]);
  }
  return groups;
}

/** Without its domain. An address has none. */
export const hostOf = (name) => name.replace(/^([^.]+)\.(?:.*\.)?[a-z][^.]*$/i, "$1");

/** Machines' names differ at the ends of their hosts. */
export function tailOf(name, most) {
  const host = hostOf(name);
  return host.length > most ? `…${host.slice(1 - most)}` : host;
}

/** Each level has its own shape as well as its own colour. */
export const mark = (level) => h(`span.mark.${level}`, { "aria-hidden": "true" });

export const badge = (level, label = level) => h(`span.badge.${level}`, mark(level), label);

export const number = (value) =>
  value.toLocaleString("en", Math.abs(value) >= 100 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 });

export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

export const someOf = (names, most = 4) =>
  names.slice(0, most).join(", ") + (names.length > most ? ` and ${number(names.length - most)} more` : "");

export const ownerOf = (device) => device.split("/")[0];

// Times are in UTC, as in the logs and the commands.
export const clock = (moment) => new Date(moment).toISOString().slice(11, 19);

export const dated = (moment) => `${new Date(moment).toISOString().slice(0, 10)} ${clock(moment)} UTC`;

/** To the minute, unless it has seconds. `parseTime` reads it back. */
export const typed = (moment) => dated(moment).replace(/(:00)? UTC$/, "");

/** The ISO form of a time that a person has typed, which is in UTC unless it names its zone. */
export function parseTime(text) {
  const [, day, time = "00:00", zone = "Z"] = text.trim().toUpperCase().match(/^(\d{4}-\d\d-\d\d)(?:[T ]+(\d\d:\d\d(?::\d\d(?:\.\d+)?)?))? ?(?:UTC|(Z|[+-]\d\d:\d\d))?$/) ?? [];
  const moment = new Date(`${day}T${time}${zone}`).toJSON();
  // A browser would take 30 February for a day in March.
  if (!moment || !new Date(day).toJSON()?.startsWith(day)) throw new Error(`“${text}” is not a time such as 2030-01-31 08:00`);
  return moment.replace(".000", "");
}

/** The text, with each time that is written in it for machines put as people read it. */
export const withTimes = (text) =>
  text.split(/(\d{4}-\d\d-\d\dT[\d:.]+(?:Z|\+00:00))/).map((part, index) => (index % 2 && Date.parse(part) ? h("time", dated(part)) : part));

export function duration(ms) {
  const units = [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"]];
  const seconds = Math.max(0, ms / 1000);
  const [size, unit] = units.find(([size]) => seconds >= size * 1.5) ?? units.at(-1);
  return `${Math.round(seconds / size)} ${unit}`;
}

/** A time that `age` keeps current without a redraw. */
export const ago = (moment) => h("time.ago", { datetime: moment, title: dated(moment) }, dated(moment));

export function age(nowMs) {
  for (const each of document.querySelectorAll("time.ago")) {
    each.textContent = `${duration(nowMs - Date.parse(each.dateTime))} ago`;
  }
}
