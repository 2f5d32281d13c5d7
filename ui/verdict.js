// The server's decision about a user, put into words: whether calls pass, why not, and until when.

import { countdown } from "./clock.js";
import { html } from "./dom.js";
import { amountOf, formatNumber, isBuiltIn } from "./format.js";
import { excessOf, periodOf, shareOf } from "./gauge.js";
import { badge, code } from "./widgets.js";

// The server's states, worst first.
export const stateLabels = { refused: "Refused", suspended: "Suspended", full: "Partly refused", overage: "In overage", near: "Near a limit" };

const mostSentences = 3;

export const stateBadge = (state) => state in stateLabels && badge(stateLabels[state], state);

// allowanceOf reads "50 units a day on POST /images".
export function allowanceOf({ limit, meter, per, window_seconds: seconds, endpoint }) {
  const period = { month: "a cycle", hour: "an hour", window: `per ${seconds} s` }[per] ?? `a ${per}`;
  return [`${amountOf(limit, meter)} ${period}`, endpoint && [" on ", code(endpoint)]];
}

const limitName = (gauge) => [`the ${gauge.pool ? "pool’s " : ""}limit of `, allowanceOf(gauge)];

// causeOf says how a limit stands, as a clause that starts in lower case.
export function causeOf(gauge) {
  const { state, meter, held, remaining } = gauge;
  if (state === "overage") return [`${formatNumber(excessOf(gauge))} over `, limitName(gauge)];
  if (remaining > 0) return [`${amountOf(remaining, meter)} left under `, limitName(gauge)];
  return [limitName(gauge), gauge.limit === 0 ? " has no room" : " is reached", held > 0 && `, with ${formatNumber(held)} held`];
}

export const reasonOf = (reason) => ({ suspended: "access is suspended", open_holds: "too many holds are open" })[reason] ?? reason;

const waitOf = (seconds, zone) => (seconds ? [" Try again ", countdown(seconds, zone), "."] : " Waiting will not help.");
const sentence = (lead, ...rest) => html("p", {}, html("strong", {}, lead), rest);

function partlyRefused(gauge, zone) {
  const calls = ["Calls", gauge.endpoint && [" to ", code(gauge.endpoint)], !isBuiltIn(gauge.meter) && !gauge.stop_all && ` that use ${gauge.meter}`];
  return sentence([calls, " are refused:"], " ", causeOf({ ...gauge, endpoint: "" }), ".", waitOf(gauge.retry_after, zone));
}

// Of the limits on all calls, the tightest is the one on units with the least left, or else the fullest.
function roomLeft(limits) {
  const binding = limits.filter(({ limit, enforce, endpoint }) => limit !== null && enforce && !endpoint);
  const [onUnits] = binding.filter(({ meter }) => meter === "units").toSorted((a, b) => Number(a.remaining) - Number(b.remaining));
  const [fullest] = binding.toSorted((a, b) => shareOf(b) - shareOf(a));
  const tightest = new Set([onUnits, (!onUnits || fullest.state === "near" && fullest.meter !== "units") && fullest].filter(Boolean));
  return [...tightest].map((gauge) =>
    sentence(`${amountOf(gauge.remaining, gauge.meter)} left ${periodOf(gauge)}`, ", under ", limitName(gauge), gauge.credit > 0 && " and its grants", "."));
}

function sentencesOf({ allowed, reason, refused_by: cause, retry_after: wait, limits, timezone }) {
  if (!allowed) return [sentence("Calls are refused:", " ", cause ? causeOf(cause) : reasonOf(reason), ".", waitOf(wait, timezone))];
  const inState = (wanted) => limits.filter(({ state }) => state === wanted);
  const troubles = [
    ...inState("full").map((gauge) => partlyRefused(gauge, timezone)),
    ...inState("overage").map((gauge) => sentence("In overage:", " ", causeOf(gauge), ". This limit refuses no calls.")),
  ];
  if (troubles.length === 0) return roomLeft(limits);
  return [...troubles.slice(0, mostSentences), troubles.length > mostSentences && html("p", {}, `${troubles.length - mostSentences} more are below.`)];
}

export function verdict(status) {
  const sentences = sentencesOf(status);
  return sentences.length > 0 && html("div", { id: "verdict", class: status.state }, sentences);
}
