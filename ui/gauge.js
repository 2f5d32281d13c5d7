// A limit and how much of it is taken, drawn as a bar. Its state, and what is left, are the server's.

import { html } from "./dom.js";
import { formatInstant, formatNumber, formatPercent } from "./format.js";
import { code, fill } from "./widgets.js";

const sources = { override: "Override", plan: "From the plan", default: "Default" };
const periods = { day: "today", month: "this cycle" };

export const meterTitle = (meter) => meter[0].toUpperCase() + meter.slice(1);
export const periodOf = ({ per, window_seconds: seconds }) => periods[per] ?? (per === "window" ? `per ${formatNumber(seconds)} s` : `this ${per}`);

const titleOf = (gauge) => [
  gauge.pool && "Pool: ", `${meterTitle(gauge.meter)} ${periodOf(gauge)}`, gauge.endpoint && [" on ", code(gauge.endpoint)],
];

const takenOf = ({ used, held }) => Number(used) + held;

// Grants add to a limit, so its size is what is taken and what is left, for as long as anything is.
function sizeOf(gauge) {
  const { limit, remaining, credit = 0, credited = 0 } = gauge;
  return remaining > 0 ? takenOf(gauge) + Number(remaining) : limit + credit + credited;
}

export const shareOf = (gauge) => takenOf(gauge) / sizeOf(gauge);
export const excessOf = (gauge) => takenOf(gauge) - sizeOf(gauge);

// A limit of 0 with nothing on it is a feature that the plan lacks, which is no cause for alarm.
export const isLacking = (gauge) => gauge.limit === 0 && sizeOf(gauge) + takenOf(gauge) === 0;

const ends = (left, right) => html("div", { class: "ends" }, left, right);
const hint = (...text) => html("span", { class: "hint" }, text);

export const percentTaken = (gauge) =>
  html("span", { class: "percent" }, gauge.limit !== null && sizeOf(gauge) > 0 && formatPercent(takenOf(gauge), sizeOf(gauge)));

export function bar(gauge) {
  if (gauge.limit === null) return html("div", { class: "track" });
  const size = sizeOf(gauge);
  return html("div", {
    class: "track",
    role: "meter",
    "aria-label": html("span", {}, titleOf(gauge)).textContent,
    "aria-valuemax": size,
    "aria-valuenow": Math.min(takenOf(gauge), size),
    "aria-valuetext": `${formatNumber(takenOf(gauge))} of ${formatNumber(size)}`,
  }, fill(gauge.used, size), fill(gauge.held, size, { class: "held" }));
}

function headline(gauge) {
  const { limit, used, remaining, state, unit } = gauge;
  const figure = (count) => [html("strong", {}, formatNumber(count)), unit && [" ", html("bdi", {}, unit)]];
  if (limit === null) return [figure(used), " used, no limit"];
  const size = formatNumber(sizeOf(gauge));
  return state === "overage" ? [figure(excessOf(gauge)), ` over ${size}`] : [figure(remaining), ` left of ${size}`];
}

const details = ({ limit, used, held, credit = 0, credited = 0, enforce }) => [
  limit !== null && `${formatNumber(used)} used`,
  held > 0 && `${formatNumber(held)} held`,
  credit + credited > 0 && `${formatNumber(credit + credited)} granted`,
  limit !== null && !enforce && "overage allowed",
].filter(Boolean).join(", ");

// A limit of 0 has no allowance to renew, and what is left of grants carries on.
function renewalOf({ limit, used, window_seconds: isWindow, resets_at: reset, enforce }, zone) {
  if (limit === 0 && enforce) return "Does not renew";
  return isWindow && used === 0 ? "No recent calls" : `Resets ${formatInstant(reset, zone)}`;
}

export function gaugeTile(gauge, zone, showSource) {
  return html("div", { class: `gauge ${isLacking(gauge) ? "" : gauge.state}` },
    ends(html("h3", {}, titleOf(gauge)), percentTaken(gauge)),
    html("p", { class: "muted" }, headline(gauge)),
    bar(gauge),
    hint(details(gauge)),
    ends(hint(renewalOf(gauge, zone)), hint(showSource && sources[gauge.source])));
}
