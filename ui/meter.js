// A limit and how much of it is taken, drawn as a meter.

import { serverNow } from "./api.js";
import { html } from "./dom.js";
import { addDays, formatNumber, formatPercent, formatShortDay, formatWait } from "./format.js";
import { fill } from "./widgets.js";

// The share from which the server lists a user as near a limit.
export const nearPercent = 80;

const titles = { daily_limit: "Today", monthly_limit: "This billing cycle", rate_limit: "Calls in this rate window" };
const sources = { override: "Override", plan: "From the plan", default: "Default" };

const titleOf = (gauge) => titles[gauge.name] ?? `${gauge.endpoint} today`;
const ends = (left, right) => html("div", { class: "ends" }, left, right);
const hint = (text) => html("span", { class: "hint" }, text);
const usedOfLimit = ({ used, limit }) => `${formatNumber(used)} of ${formatNumber(limit)}`;
const percentUsed = ({ used, limit }) => html("span", { class: "percent" }, limit === null ? "" : formatPercent(used, limit));

function levelOf({ used, held, limit }) {
  if (limit === null) return "";
  const percent = (100 * (Number(used) + held)) / limit;
  if (percent >= 100) return "full";
  return percent >= nearPercent ? "near" : "";
}

function bar(gauge) {
  const { used, held, limit } = gauge;
  if (limit === null) return html("div", { class: "track" });
  return html("div", {
    class: "track",
    role: "meter",
    "aria-label": titleOf(gauge),
    "aria-valuemax": limit,
    "aria-valuenow": Math.min(Number(used), limit),
    "aria-valuetext": usedOfLimit(gauge),
  }, fill(used, limit), fill(held, limit, { class: "held" }));
}

function resetText(gauge) {
  if (gauge.name === "monthly_limit") return `Resets ${formatShortDay(addDays(gauge.to, 1))}`;
  if (gauge.name === "rate_limit" && gauge.used === 0) return "No recent calls";
  return `Resets in ${formatWait(Date.parse(gauge.resets_at) - serverNow())}`;
}

export function limitMeter(gauge, showSource) {
  const { used, held, limit } = gauge;
  return html("div", { class: `meter ${levelOf(gauge)}` },
    ends(html("h3", {}, titleOf(gauge)), percentUsed(gauge)),
    html("p", { class: "muted" },
      html("strong", {}, formatNumber(used)),
      limit === null ? " used, no limit" : ` of ${formatNumber(limit)}`,
      held > 0 && `, ${formatNumber(held)} held`),
    bar(gauge),
    ends(hint(resetText(gauge)), hint(showSource && sources[gauge.source])));
}

export const watchlistMeter = (gauge, userLink) =>
  html("li", { class: `meter ${levelOf(gauge)}` },
    ends(userLink, percentUsed(gauge)),
    bar(gauge),
    ends(hint(titleOf(gauge)), hint(usedOfLimit(gauge))));
