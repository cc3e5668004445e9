// Buttons and dialogs for operators' commands.

import { ask, nowMs } from "./api.js";
import { choice, field, openForm, toast } from "./dialogs.js";
import { h } from "./dom.js";
import { KIND_TITLES } from "./kinds.js";
import { askForToken } from "./token.js";
import { counted, parseTime, titleOf, typed, withTimes } from "./words.js";

const LENGTHS_S = [[3600, "1 hour"], [14400, "4 hours"], [43200, "12 hours"], [86400, "1 day"], [604800, "1 week"]];
const STEPS = [["reset", "Reset its GPUs"], ["reboot", "Reboot"], ["power_cycle", "Power cycle"]];
const APPROVABLE_GUARDS = ["approval", "rate", "silence", "stale", "outage", "at_once"];
const DOUBLE_TAP_MS = 2000;
const POLL_MS = 2000;

// `randomUUID` is missing where the console is served without TLS.
const newId = () => [...crypto.getRandomValues(new Uint8Array(8))].map((byte) => byte.toString(16).padStart(2, "0")).join("");

/** Makes what gives one command. Its id lasts until there is an answer, so a retry or a double tap is the same command. */
function giver() {
  let id = newId();
  return async function give(order) {
    try {
      tell(await ask("commands", { ...order, id }));
      setTimeout(() => (id = newId()), DOUBLE_TAP_MS);
    } catch (error) {
      if (error.needsToken && (await askForToken(error))) return give(order);
      if (!(error.status < 500)) throw new Error(`It may or may not have been done: ${error.message}. It is safe to try again.`);
      id = newId();
      throw new Error(`Not done: ${error.message}`);
    }
  };
}

function tell({ id, outcome, detail }) {
  if (outcome === "queued") {
    toast("Queued, and not done yet. It waits for the controller's answer.", true);
    awaitReceipt(id);
  } else toast(outcome === "done" ? detail : `Not done: ${detail}`);
  dispatchEvent(new Event("commanded"));
}

// A failure means only that there is no answer yet, and the banner tells of any outage.
const awaitReceipt = (id) => setTimeout(() => ask(`audit/${id}`).then(tell, () => awaitReceipt(id)), POLL_MS);

const button = (label, order, onclick, primary) =>
  h(primary ? "button.primary" : "button", { "data-key": `${order.verb} ${order.target} ${order.real}`, onclick }, label);

/** For a command that takes nothing out of service and puts nothing back. */
export function atOnce(label, order, primary) {
  const give = giver();
  return button(label, order, () => give(order).catch((error) => toast(error.message)), primary);
}

/** For one that is confirmed, with a reason. `more` makes further fields, and `read` turns them into the order's. */
export function confirmed(label, order, { title, effect, warning, optional, primary, more, read = (given) => given }) {
  function open() {
    const give = giver();
    const why = h("input", { name: "why", required: !optional, maxlength: 500, autocomplete: "off", autofocus: true });
    const fields = [h("p", effect), warning && h("p.caution", withTimes(warning)), more?.(), h("label", optional ? "Reason (optional)" : "Reason", why)];
    return openForm(title, label, fields, (given) => give({ ...order, ...read(given) }));
  }
  return button(label, order, open, primary);
}

/** For an incident's `target` and `kind`, or for any fault of a `target`. */
export function silenceButton({ target, kind }) {
  const all = ["", "Everything but leaks"];
  const only = (each) => [each, `Only: ${titleOf(each)}`];
  function more() {
    const end = field("Until (UTC)", { name: "end", placeholder: typed(nowMs() + 86400e3).slice(0, 16) });
    end.hidden = true;
    const onchange = ({ target }) => (end.lastChild.required = !(end.hidden = Boolean(target.value)));
    return [
      choice("Covers", { name: "kind" }, kind ? [only(kind), all] : [all, ...Object.keys(KIND_TITLES).map(only)]),
      h("div.fields",
        field("From (UTC)", { name: "start", placeholder: `now, or ${typed(nowMs() + 3600e3).slice(0, 14)}00` }),
        choice("For", { name: "for_s", onchange }, [...LENGTHS_S, ["", "Until a time…"]]),
      ),
      end,
    ];
  }
  return confirmed("Silence", { verb: "silence", target }, {
    title: `Silence ${target}`,
    effect: "While it lasts, what it covers is recorded, but neither paged nor drained.",
    more,
    read: ({ start, end, for_s, ...rest }) => ({
      ...rest,
      ...(!/^\s*(now)?\s*$/i.test(start) && { start: parseTime(start) }),
      ...(for_s ? { for_s } : { end: parseTime(end) }),
    }),
  });
}

const named = ({ scope, target, nodes }) => (scope === "rack" ? `rack ${target}${nodes ? ` (${counted(nodes.length, "node")})` : ""}` : target);

const isMidStep = (hold) => hold?.repair.steps.at(-1)?.state === "running";

/** What a person can decide about a hold as it stands, in a list or on one `incident`'s page. */
export function drainButtons(hold, incident) {
  const { id, state, target, incidents, account } = hold;
  const seen = { target, hold: id, incidents: incident ? [incident] : incidents }; // If more has happened, it is refused.
  const suffix = incident ? ` ${target}` : "";
  if (state === "waiting") {
    return [
      confirmed(incident ? `Approve drain of ${target}` : "Approve", { verb: "approve", ...seen }, {
        title: `Drain ${named(hold)}?`,
        effect: "The scheduler will start no new jobs there.",
        warning: hold.guard !== "approval" && `${account.headline}. ${account.detail}`,
        optional: true,
        primary: true,
      }),
      confirmed("Reject", { verb: "reject", ...seen }, {
        title: `Keep ${named(hold)} in service?`,
        effect: "Only a new fault will ask for this drain again.",
      }),
    ];
  }
  return [
    state === "held" && stepButtons(hold, seen, suffix),
    ["draining", "held"].includes(state) && !isMidStep(hold) && confirmed(`Release${suffix}`, { verb: "release", ...seen }, {
      title: `Put ${named(hold)} back in service?`,
      effect: `New jobs can start there at once${hold.scope === "node" ? ", unless its rack is held" : ""}. The faults that it has now will not drain it again.`,
      warning: hold.release_warning,
    }),
  ];
}

function stepButtons({ repair, account }, seen, suffix) {
  const { step, state, guard } = repair.steps.at(-1) ?? {};
  const words = step?.replace("_", " ");
  return [
    state === "waiting" && APPROVABLE_GUARDS.includes(guard) && confirmed(`Approve ${words}${suffix}`, { verb: "approve", ...seen }, {
      title: `Allow a ${words} of ${seen.target}?`,
      effect: "It is made once no job runs there.",
      warning: guard !== "approval" && `${account.headline}. ${account.detail}`,
      optional: true,
      primary: true,
    }),
    ["waiting", "running"].includes(state) && confirmed(`Take over${suffix}`, { verb: "reject", ...seen }, {
      title: `Repair ${seen.target} yourself?`,
      effect: "It stays out, and Rackwatch takes no further step on it.",
      warning: state === "running" && `The ${words} that has begun may still happen.`,
    }),
  ];
}

/** All that can be done to a "node", "rack" or "cdu", whose open `holds` may include its rack's or its nodes'. */
export function placeButtons({ name, scope, holds = [] }) {
  const hold = holds.find((each) => each.target === name);
  const seen = { target: name, ...(hold && { hold: hold.id }) };
  const what = named(hold ?? { scope, target: name });
  const isIdle = hold?.state === "held" && !isMidStep(hold);
  const isOut = ["draining", "held"].includes(hold?.state);
  const canDrain = scope !== "cdu" && (isOut ? hold.release_needs !== "person" : !hold || hold.state === "planned");
  return [
    hold && drainButtons(hold),
    isIdle && scope === "node" && hold.repair.calls_for !== "person" && confirmed("Repair", { verb: "repair", ...seen }, {
      title: `Repair ${what}?`,
      effect: "Rackwatch takes this step once no job runs there.",
      more: () => choice("Step", { name: "step" }, STEPS.slice(Math.max(STEPS.findIndex(([step]) => step === hold.repair.calls_for), 0))),
    }),
    isIdle && !hold.repair.calls_for && !["running", "judging"].includes(hold.check?.state) && confirmed("Check", { verb: "check", ...seen }, {
      title: `Check ${what}?`,
      effect: "Rackwatch tests it under load once no job runs there.",
    }),
    !isMidStep(hold) && confirmed("Clear", { verb: "clear", ...seen }, {
      title: `Has ${what} been repaired?`,
      effect: "Rackwatch forgets its faults, and what was usual for it. If it was held for those faults alone, it goes back in service, after its check if the site has one.",
      more: () => scope === "node" && field("Only this device (optional)", { name: "part", placeholder: "gpu2" }),
      read: ({ part, why }) => ({ why, target: [name, part?.trim().split("/").at(-1)].filter(Boolean).join("/") }),
    }),
    canDrain && confirmed(isOut ? "Keep out" : "Drain", { verb: "drain", target: name }, {
      title: isOut ? `Keep ${what} out of service?` : `Drain ${what}?`,
      effect: "The scheduler will start no new jobs there until a person releases it.",
    }),
    silenceButton({ target: name }),
  ].flat(Infinity).filter(Boolean);
}
