// The page of `rackwatch replay --html`, whose data is in the file itself.

import { h } from "./dom.js";
import { answers, heading, plots, runbook, timeline } from "./story.js";
import { badge, counted, dated, groupBy, someOf, titleOf } from "./words.js";

const report = JSON.parse(document.getElementById("report").textContent);

function listed(incident) {
  const title = [titleOf(incident.kind), " on ", h("span.name", incident.target)];
  return h("li",
    badge(incident.severity),
    incident.id in report.evidence ? h("a", { href: `#${incident.id}` }, title) : h("span", title, `: ${incident.summary}`),
    h("span.quiet", dated(incident.opened_at)),
    incident.resolved_at ? badge("ok", "resolved") : h("span.quiet", "still open at the end"),
  );
}

function article(incident) {
  const [account, evidence] = [report.accounts[incident.id], report.evidence[incident.id]];
  return h("article.stack", { id: incident.id },
    h("header", heading(incident, account, "h2", h("span", `Opened ${dated(incident.opened_at)}`))),
    answers(incident, account),
    h("div.plots", plots(evidence)),
    h("div.pair", timeline(incident, account, evidence.events), runbook(report.runbooks[incident.kind])),
  );
}

function unjudged({ detectors, unexplained }) {
  const gaps = [...groupBy(detectors.filter((each) => !each.judged), (each) => each.why)];
  const gap = ([why, idle]) => h("li", `${why}: ${idle.map((each) => each.name).join(", ")}. To mend that, ${idle[0].advice}.`);
  const line = (each) => h("li", `Not understood, on ${each.device}: `, h("code", each.line));
  return gaps.length + unexplained.length > 0 && h("details.card", { open: report.incidents.length === 0 },
    h("summary", "What could not be judged"),
    h("ul", gaps.map(gap), unexplained.map(line)),
  );
}

const caveat = report.coverage.nothing_judged ? ", but nothing was judged" : "";
const read = [
  report.samples && `${counted(report.samples, "sample")} from ${counted(report.devices, "device")}`,
  report.events && counted(report.events, "event"),
];
const plotted = report.incidents.filter((incident) => incident.id in report.evidence);
document.querySelector("main").append(
  h("header.stack.preface",
    h("h1.headline", `${counted(report.incidents.length, "incident")} in ${someOf(report.files)}${caveat}`),
    h("p.quiet",
      read.filter(Boolean).join(" and ") || "Nothing was read",
      report.start && `, ${dated(report.start)} to ${dated(report.end)}`,
      ". A replay never pages or drains.",
      plotted.length < report.incidents.length && ` Only the ${plotted.length} gravest are plotted.`,
    ),
    report.warnings.map((warning) => h("p", badge("warning"), " ", warning)),
    unjudged(report.coverage),
    report.incidents.length > 0 && h("ul.contents.card", report.incidents.map(listed)),
  ),
  ...plotted.map(article),
);
