// Keeps each part of a page fresh, and says so loudly when one is not.

import { ask, nowMs, ROOT } from "./api.js";
import { h, show } from "./dom.js";
import { askForToken } from "./token.js";
import { age, badge, capitalised, clock, mark } from "./words.js";

const REFRESH_MS = 3000;
const OVERDUE_MS = 4000;

const parts = [];
let [sight, hasAsked] = [null, false];

/** Asks what Rackwatch cannot see, and tells the page with a `sight` event. */
export async function watchSight() {
  sight = await ask("console/sight");
  dispatchEvent(new CustomEvent("sight", { detail: sight }));
}

/**
 * Calls `refresh` every 3 s, or every `refresh.everyMs`, and at once after a command or a change of address.
 * While `refresh.caveat` is set, the page says that in place of "Live".
 */
export async function keepFresh(refresh) {
  const part = { refresh, askedMs: null, answeredMs: null, failure: null };
  parts.push(part);
  let wake, isWoken;
  function rouse() {
    isWoken = true; // An answer that is on its way is to the old question.
    wake?.();
  }
  for (const event of ["commanded", "popstate", "visibilitychange"]) addEventListener(event, rouse);
  for (let first = true; ; first = false) {
    isWoken = false;
    if (first || !document.hidden) await attempt(part);
    const restMs = part.failure ? REFRESH_MS : refresh.everyMs ?? REFRESH_MS;
    if (!isWoken) await new Promise((resolve) => setTimeout((wake = resolve), restMs));
  }
}

async function attempt(part) {
  part.askedMs = nowMs();
  try {
    await part.refresh();
    [part.answeredMs, part.failure] = [nowMs(), null];
  } catch (error) {
    part.failure = error;
    if (error.needsToken && !hasAsked) enterToken(error);
  }
  part.askedMs = null;
  report();
}

async function enterToken(refusal) {
  hasAsked = true;
  if (await askForToken(refusal)) hasAsked = false; // After a Cancel it does not come back unasked.
}

/** The worst thing that is wrong with the page, as its level, a few words, and what follows them. */
function trouble(asOf) {
  const failures = parts.map((part) => part.failure).filter(Boolean);
  const refusal = failures.find((each) => each.needsToken);
  if (refusal) return ["critical", "A token is needed", "", h("button", { onclick: () => enterToken(refusal) }, "Enter a token")];
  const [failure] = failures;
  const why = failure && capitalised(failure.message).replace(/[^.?]$/, "$&.");
  if (failure?.status === 404) return ["critical", "Not found", why, h("a", { href: ROOT.pathname }, "Go to the overview")];
  if (failure?.status < 500) return ["critical", "This cannot be shown", why];
  if (failure) return ["critical", "This page may be out of date", `${why} ${asOf}`];
  if (parts.some((part) => part.refresh === watchSight && isOverdue(part))) {
    return ["critical", "This page may be out of date", `The service is slow to answer. ${asOf}`];
  }
  if (sight?.stalled.length) return ["critical", "This page may be out of date", sight.stalled[0]];
  return sight?.blind.length ? ["critical", "Rackwatch is blind", sight.blind.join(" ")] : [];
}

const isOverdue = ({ askedMs }) => askedMs !== null && nowMs() - askedMs > OVERDUE_MS;

function report() {
  const frequent = parts.filter((part) => !(part.refresh.everyMs > REFRESH_MS));
  const freshMs = Math.min(...frequent.map((part) => part.answeredMs ?? Infinity));
  const time = Number.isFinite(freshMs) && `${clock(freshMs)} UTC`;
  const [level, lead, why, action] = trouble(time ? `It was last read at ${time}.` : "");
  show(document.getElementById("alarm"), [lead, why], () => lead && [badge(level, lead), h("span", why), action]);

  const isLoading = parts.some((part) => !part.answeredMs && !part.failure);
  const caveat = parts.map((part) => part.refresh.caveat).find(Boolean);
  const isLive = !lead && !caveat && !isLoading && nowMs() - freshMs < REFRESH_MS + OVERDUE_MS;
  const words = isLive ? `Live, ${time}` : (!lead && (caveat || (isLoading && "Loading…"))) || (time ? `As of ${time}` : "Not read yet");
  show(document.getElementById("pulse"), words, () => [mark(isLive ? "ok" : level ?? "plain"), words]);
  age(nowMs());
}

setInterval(report, 1000);
