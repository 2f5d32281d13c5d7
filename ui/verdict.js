// The server's decision about a user, put into words: whether calls pass, why not, and until when.

import { countdown } from "./clock.js";
import { html } from "./dom.js";
import { amountOf, formatNumber, isBuiltIn } from "./format.js";
import { excessOf, isLacking, periodOf, shareOf } from "./gauge.js";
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

const limitName = (gauge) => [`the ${gauge.pool ? "pool’s " : ""}limit of `, allowanceOf(gauge), (gauge.credit || gauge.credited) && " plus grants"];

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

const callsUnder = ({ endpoint, meter, stop_all: stopsAll }) =>
  ["Calls", endpoint && [" to ", code(endpoint)], !isBuiltIn(meter) && !stopsAll && ` that use ${meter}`];

// Of several full limits on the same calls, only the longest wait is true.
function partlyRefused(full, zone) {
  const waitFor = (gauge) => gauge.retry_after ?? Number.MAX_VALUE;
  const longestLast = full.toSorted((a, b) => waitFor(a) - waitFor(b));
  const byCalls = new Map(longestLast.map((gauge) => [html("p", {}, callsUnder(gauge)).textContent, gauge]));
  return [...byCalls.values()].map((gauge) =>
    sentence([callsUnder(gauge), " are refused:"], " ", causeOf({ ...gauge, endpoint: "" }), ".", waitOf(gauge.retry_after, zone)));
}

// The tightest limit on units is the one with the least left. Another meter's is named too if it is near, or if units have none.
function roomLeft(limits) {
  const binding = limits.filter((gauge) => gauge.limit !== null && gauge.enforce && !gauge.endpoint && !gauge.window_seconds && !isLacking(gauge));
  const [onUnits] = binding.filter(({ meter }) => meter === "units").toSorted((a, b) => Number(a.remaining) - Number(b.remaining));
  const [other] = binding.filter(({ meter }) => meter !== "units").toSorted((a, b) => shareOf(b) - shareOf(a));
  return [onUnits, (!onUnits || other?.state === "near") && other].filter(Boolean).map((gauge) =>
    sentence(`${amountOf(gauge.remaining, gauge.meter)} left ${periodOf(gauge)}`, ", under ", limitName(gauge), "."));
}

function sentencesOf({ allowed, reason, refused_by: cause, retry_after: wait, limits, timezone }) {
  if (!allowed) return [sentence("Calls are refused:", " ", cause ? causeOf(cause) : reasonOf(reason), ".", waitOf(wait, timezone))];
  const full = limits.filter(({ state }) => state === "full");
  const troubles = [
    ...partlyRefused(full.filter((gauge) => !isLacking(gauge)), timezone),
    ...limits.filter(({ state }) => state === "overage").map((gauge) => sentence("In overage:", " ", causeOf(gauge), ". This limit refuses no calls.")),
  ];
  const all = [
    ...(troubles.length > 0 ? troubles : roomLeft(limits)),
    ...full.filter(isLacking).map((gauge) => html("p", {}, callsUnder(gauge), " are refused: their limit is 0.")),
  ];
  return all.length > mostSentences ? [...all.slice(0, mostSentences), html("p", {}, "More limits are below.")] : all;
}

export function verdict(status) {
  const sentences = sentencesOf(status);
  return sentences.length > 0 && html("div", { id: "verdict", class: status.state }, sentences);
}
