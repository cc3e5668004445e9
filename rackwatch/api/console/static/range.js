// The time range in a page's address: `?last=6h`, or `?start=TIME&end=TIME`.

import { nowMs } from "./api.js";
import { h } from "./dom.js";
import { parseTime, typed } from "./words.js";

const UNITS_MS = { m: 60e3, h: 3600e3, d: 86400e3 };
const UNIT_WORDS = { m: "min", h: "h", d: "days" };
const KEYS = ["last", "start", "end"];

export const rangeQuery = () => Object.fromEntries([...new URLSearchParams(location.search)].filter(([key, value]) => value && KEYS.includes(key)));

const iso = (ms) => new Date(ms).toISOString().replace(".000", "");

// It is reported as the service's own refusals are.
const badAddress = (why) => Object.assign(new Error(`the address needs a range such as last=6h, or a start and an end: ${why}`), { status: 400 });

/**
 * `start` and `end`, as the API takes them. `usual`, such as "1h", serves if the address has no range.
 * With neither, the range is all time, and has only the ends that the address gives.
 */
export function range(usual) {
  const { last = usual, start, end } = rangeQuery();
  let ends;
  try {
    ends = { start: start && parseTime(start), end: end && parseTime(end) };
  } catch (error) {
    throw badAddress(error.message);
  }
  if (!last) return ends;
  ends.end ??= iso(nowMs());
  const [, count, unit] = last.match(/^([1-9]\d{0,3})([mhd])$/) ?? [];
  if (!start && !unit) throw badAddress(`“${last}” is not a length`);
  return { start: ends.start ?? iso(Date.parse(ends.end) - count * UNITS_MS[unit]), end: ends.end };
}

/** Changes these parameters of the address, drops those with no value, and has the page read again from its start. */
export function setQuery(query) {
  const url = new URL(location);
  for (const [key, value] of Object.entries({ cursor: null, ...query })) {
    if (value) url.searchParams.set(key, value);
    else url.searchParams.delete(key);
  }
  if (url.href !== location.href) history.pushState(null, "", url);
  dispatchEvent(new Event("popstate"));
}

export const setRange = (query) => setQuery({ last: null, start: null, end: null, ...query });

/** Its start and end in milliseconds, or none if it is all time or makes no sense. */
function spanMs(usual) {
  try {
    const { start, end } = range(usual);
    return start ? [Date.parse(start), end ? Date.parse(end) : nowMs()] : [];
  } catch {
    return []; // The page's own reading of it says what is wrong.
  }
}

/** Moves by the range's own length. A step that reaches the present follows it again. */
function step(usual, direction) {
  const [startMs, endMs] = spanMs(usual);
  const lengthMs = Math.max(Math.round((endMs - startMs) / 1000), 1) * 1000;
  const nextEndMs = Math.floor(endMs / 1000) * 1000 + direction * lengthMs;
  if (nextEndMs < nowMs() - Math.min(lengthMs / 2, 600e3)) return setRange({ start: iso(nextEndMs - lengthMs), end: iso(nextEndMs) });
  const unit = lengthMs > UNITS_MS.d && lengthMs % UNITS_MS.d === 0 ? "d" : lengthMs % UNITS_MS.h === 0 || lengthMs > 6 * UNITS_MS.d ? "h" : "m";
  setRange({ last: `${Math.ceil(lengthMs / UNITS_MS[unit])}${unit}` });
}

export function rangePicker(usual, choices = ["1h", "6h", "24h", "7d", "30d"]) {
  const lengths = h("select", { "aria-label": "Time range", onchange: () => setRange({ last: lengths.value }) });
  const [back, forward] = [[-1, "Earlier", "‹"], [1, "Later", "›"]].map(([direction, label, sign]) =>
    h("button.step", { type: "button", "aria-label": label, title: label, onclick: ({ target }) => target.ariaDisabled || step(usual, direction) }, sign));
  const [from, to] = ["From, in UTC", "To, in UTC"].map((label) =>
    h("input", { "aria-label": label, autocomplete: "off", spellcheck: "false", onchange: takeTyped, oninput: ({ target }) => target.setCustomValidity("") }));

  function takeTyped({ target }) {
    try {
      const [start, end] = [from, to].map(({ value }) => (/^\s*(now)?\s*$/i.test(value) ? null : parseTime(value)));
      if (start && Date.parse(start) >= (end ? Date.parse(end) : nowMs())) throw new Error("The start must be before the end.");
      setRange({ start, end, last: !start && rangeQuery().last });
    } catch (error) {
      target.setCustomValidity(error.message);
      // A person who has moved to the other box is about to mend it there.
      if (target === document.activeElement) target.reportValidity();
    }
  }

  function draw() {
    const { last = usual ?? "", start, end } = rangeQuery();
    const [startMs, endMs] = spanMs(usual);
    const isCustom = Boolean(start || end);
    const words = (length) => (length ? `Last ${length.replace(/[mhd]$/, (unit) => ` ${UNIT_WORDS[unit]}`).replace(/^1 days/, "day")}` : "Any time");
    lengths.replaceChildren(
      ...[...new Set([...(usual ? [] : [""]), ...choices, last])].map((each) => h("option", { value: each, selected: !isCustom && each === last }, words(each))),
      ...(isCustom ? [h("option", { selected: true, disabled: true }, "Custom")] : []),
    );
    from.value = isCustom && startMs ? typed(startMs) : start ?? "";
    to.value = end && endMs ? typed(endMs) : end ?? "";
    [from.placeholder, to.placeholder] = [startMs ? typed(startMs).slice(0, 16) : "YYYY-MM-DD hh:mm", "now"];
    for (const each of [from, to]) each.setCustomValidity("");
    [back.ariaDisabled, forward.ariaDisabled] = [!startMs || null, !(startMs && end) || null];
  }

  addEventListener("popstate", draw);
  draw();
  return h("div.range", { role: "group", "aria-label": "Range" },
    h("span", back, lengths, forward), h("span", from, h("span.quiet", "to"), to, h("span.quiet", "UTC")));
}
