// One job: why it was slow, or why it died.

import { nowMs } from "./api.js";
import { folded, h, show } from "./dom.js";
import { amount, answerCard, card, charts, figures, reader } from "./history.js";
import { nodeLink } from "./links.js";
import { range, rangePicker } from "./range.js";
import { incidentRow } from "./rows.js";
import { badge, counted, dated, duration, number } from "./words.js";

const REFRESH_MS = 30e3; // At the slowest. Its answer comes with its plots.
const LISTED_NODES = 48; // The rest are folded away.

export default function jobPage(main, id) {
  const [top, standing, aside, plotted] = [h("header.banner"), h("div.stack"), h("div.stack.aside"), h("div.stack")];
  const controls = h("div.controls", h("h2", "Its ranks over time"), rangePicker(null));
  const body = h("div.history", { hidden: true }, standing, aside, h("div.stack.past", controls, plotted));
  main.replaceChildren(top, body);
  const query = () => ({ ...range(null), brief: true, plots: true });
  return [reader(`jobs/${encodeURIComponent(id)}`, query, (job) => {
    document.title = `${job.id} · Rackwatch`;
    body.hidden = false;
    // A node's page opens on the time of the job.
    const during = { start: job.started_at, ...(job.ended_at && { end: job.ended_at }) };
    show(top, [job.id, job.state, job.user], () => heading(job));
    show(standing, { ...job, plots: null }, () => answer(job, during));
    show(aside, [job.incidents, job.nodes, during], () => [incidentsCard(job), nodesCard(job, during)]);
    show(plotted, [job.start, job.end, job.timeline, job.plots], () => charts(job));
  }, REFRESH_MS)];
}

const heading = ({ id, state, user, started_at: start, ended_at: end }) => h("div",
  h("p.facts",
    h("span", user ? `Job of ${user}` : "Job"),
    badge(state === "completed" ? "ok" : "plain", state.replaceAll("_", " ")),
    h("span", "From ", h("time", dated(start)), end && [" to ", h("time", dated(end))]),
  ),
  h("h1.headline", id),
);

function answer(job, during) {
  const { waited_for: odd, gpu_hours_lost: lost, cost_method: methods } = job;
  const isOnePlace = odd && job.nodes.includes(odd.split("/")[0]) && !odd.includes(" ");
  return answerCard(job.answer, job.unseen,
    figures([
      odd && ["Waited for", isOnePlace ? nodeLink(odd, during) : odd],
      methods.length > 0 && ["GPU-hours lost", lost == null ? "Not known" : `about ${number(lost)}`],
      ["GPU-hours held", amount(job.gpu_hours)],
      ["GPUs", amount(job.gpu_count)],
      ["Run time", duration((job.ended_at ? Date.parse(job.ended_at) : nowMs()) - Date.parse(job.started_at))],
    ]),
    methods.map((method) => h("p.quiet", method)),
  );
}

const incidentsCard = ({ incidents, truncated }) => card("Incidents while it ran",
  incidents.length ? h("ul.rows", incidents.map(incidentRow)) : h("p.quiet", "None touched it."),
  truncated && h("p.quiet", `Only the first ${incidents.length} are listed.`),
);

function nodesCard({ nodes }, during) {
  const list = (names) => h("ul.members", names.map((name) => h("li", nodeLink(name, during))));
  return card(counted(nodes.length, "node"),
    list(nodes.slice(0, LISTED_NODES)),
    nodes.length > LISTED_NODES && folded(`${number(nodes.length - LISTED_NODES)} more`, "nodes", list(nodes.slice(LISTED_NODES))),
  );
}
