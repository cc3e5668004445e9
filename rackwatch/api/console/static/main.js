// Picks the page, and puts the frame round it.

import { ask, keepToken, nowMs, ROOT, token } from "./api.js";
import { confirmed } from "./commands.js";
import { h, show } from "./dom.js";
import { keepFresh, watchSight } from "./freshness.js";
import { searchBox } from "./search.js";
import { badge, counted } from "./words.js";

// Each page's module lays it out, and returns what refreshes each of its parts.
const LIST_PAGES = { incidents: "incidents", queue: "queue", report: "week", audit: "audit" };
const NAMED_PAGES = { incidents: "incident", nodes: "node", racks: "rack", jobs: "job" };
const MODES = { observe: "Observe mode", approve: "Approve mode", auto: "Auto mode" };

const [section, ...rest] = location.pathname.slice(ROOT.pathname.length).split("/");
const name = decodeURIComponent(rest.join("/"));

const pauseButton = confirmed("Pause drains", { verb: "pause" }, {
  title: "Pause all drains?",
  effect: "Drains, repairs and automatic releases stop across the site. Paging goes on.",
});
const resumeButton = confirmed("Resume drains", { verb: "resume" }, {
  title: "Resume drains?",
  effect: "Drains and repairs that have waited go ahead, within their budgets.",
  optional: true,
});

let [mode, silences] = [null, 0];

// A pause, and forgetting a token, work while the store is down and nothing else will load.
function drawMode() {
  show(document.getElementById("mode"), [mode, silences], () => [
    mode && h("span.quiet", MODES[mode.mode], Object.keys(mode.modes).length > 0 && ", with exceptions"),
    mode?.pause && badge("warning", `Paused by ${mode.pause.who}: ${mode.pause.why}`),
    silences > 0 && h("a.badge.info", { href: `${ROOT.pathname}#silences`, "data-key": "silences" }, `${counted(silences, "silence")} in force`),
    mode?.pause ? resumeButton : pauseButton,
  ]);
  show(document.querySelector("footer"), Boolean(token()), (isKept) => isKept && h("button", { onclick: forgetToken }, "Forget token"));
}

async function refreshMode() {
  try {
    const answers = await Promise.all([ask("mode"), ask("silences?open=1&limit=1000")]);
    [mode, silences] = [answers[0], answers[1].items.filter(({ start }) => Date.parse(start) <= nowMs() + 5000).length];
  } finally {
    drawMode();
  }
}

function forgetToken() {
  keepToken(null);
  location.reload();
}

// A storm's page links to `incidents/`, with no id.
const module = (name ? NAMED_PAGES[section] : !rest.length && LIST_PAGES[section]) || "overview";
const here = module === "overview" ? ROOT.pathname : location.pathname;
[...document.querySelectorAll("nav a")].find((link) => link.pathname === here)?.setAttribute("aria-current", "page");
document.getElementById("search").append(...searchBox());
drawMode();
[watchSight, refreshMode].forEach(keepFresh);
const { default: layOut } = await import(`./${module}.js`);
layOut(document.querySelector("main"), name).forEach(keepFresh);
