// Picks the page, keeps it fresh, and says so loudly when it is not.

import { ask, keepToken, nowMs, ROOT, token } from "./api.js";
import { confirmed } from "./commands.js";
import { h, show } from "./dom.js";
import { askForToken } from "./token.js";
import { age, badge, clock } from "./words.js";

const REFRESH_MS = 3000;
// Each page's module lays it out, and returns what refreshes each of its parts.
const LIST_PAGES = { incidents: "incidents", queue: "queue", report: "week", audit: "audit" };
const NAMED_PAGES = { incidents: "incident", nodes: "node", racks: "rack", jobs: "job" };
const MODES = { observe: "Observe mode", approve: "Approve mode", auto: "Auto mode" };

const [modeLine, pulse, alarm] = ["mode", "pulse", "alarm"].map((id) => document.getElementById(id));
const main = document.querySelector("main");
const [section, ...rest] = location.pathname.slice(ROOT.pathname.length).split("/");
const name = decodeURIComponent(rest.join("/"));
const failures = new Map();
let [freshMs, stalled, asking] = [null, [], null];

const pauseButton = confirmed("Pause drains", { verb: "pause" }, {
  title: "Pause all drains?",
  effect: "Drains and automatic releases stop across the site. Paging goes on.",
});
const resumeButton = confirmed("Resume drains", { verb: "resume" }, {
  title: "Resume drains?",
  effect: "Drains that have waited go ahead, within their budgets.",
  optional: true,
});
modeLine.append(pauseButton); // A pause works while the store is down and nothing else will load.

async function refreshMode() {
  const [mode, status] = await Promise.all([ask("mode"), ask("status")]);
  stalled = Object.entries(status.workers).filter(([, each]) => each.trouble).map(([name, each]) => `the ${name} waits: ${each.trouble}`);
  show(modeLine, [mode, Boolean(token())], () => [
    h("span.quiet", MODES[mode.mode], Object.keys(mode.modes).length > 0 && ", with exceptions"),
    mode.pause && badge("warning", `Paused by ${mode.pause.who}: ${mode.pause.why}`),
    mode.pause ? resumeButton : pauseButton,
    token() && h("button", { onclick: forgetToken, "data-key": "forget" }, "Forget token"),
  ]);
}

function forgetToken() {
  keepToken(null);
  location.reload();
}

function enterToken(refusal) {
  asking = askForToken(refusal).then((entered) => {
    if (!entered) return; // It stays set, so that the dialog does not come back unasked.
    asking = null;
    dispatchEvent(new Event("commanded"));
  });
}

function reportHealth() {
  const [failure] = failures.values();
  if (!failure) freshMs = nowMs();
  pulse.textContent = freshMs ? `${failure ? "As of" : "Live,"} ${clock(freshMs)} UTC` : "";
  const problem = failure?.message ?? stalled[0];
  const lead = failure?.needsToken ? "A token is needed" : failure?.status === 404 ? "Not found" : "This page may be out of date";
  show(alarm, [lead, problem], () => problem && [
    badge("critical", lead),
    failure?.needsToken ? h("button", { onclick: () => enterToken(failure) }, "Enter a token") : h("span", problem),
    failure?.status === 404 && h("a", { href: ROOT.pathname }, "See the open incidents"),
  ]);
  age(nowMs());
}

async function keepFresh(refresh) {
  let wake;
  for (const event of ["commanded", "popstate"]) addEventListener(event, () => wake?.());
  document.addEventListener("visibilitychange", () => wake?.());
  for (let first = true; ; first = false) {
    try {
      if (first || !document.hidden) await refresh();
      failures.delete(refresh);
    } catch (error) {
      failures.set(refresh, error);
      if (error.needsToken && !asking) enterToken(error);
    }
    if (first || !document.hidden) reportHealth();
    await new Promise((resolve) => setTimeout((wake = resolve), failures.has(refresh) ? REFRESH_MS : refresh.everyMs ?? REFRESH_MS));
  }
}

// A storm's page links to `incidents/`, with no id.
const module = (name ? NAMED_PAGES[section] : !rest.length && LIST_PAGES[section]) || "overview";
const { default: layOut } = await import(`./${module}.js`);
[...layOut(main, name), refreshMode].forEach(keepFresh);
