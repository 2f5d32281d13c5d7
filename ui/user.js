// One user's limits, days and endpoints: any user for the admin, else the key's holder.

import { breakdownPath, isAdmin, quotaPath, request } from "./api.js";
import { daysCard } from "./chart.js";
import { html } from "./dom.js";
import { counted, daysIn, formatSpan } from "./format.js";
import { limitMeter } from "./meter.js";
import { spanOf } from "./route.js";
import { blank, card, folded, note, shareColumn, table, totals, usageColumns } from "./widgets.js";

const fewMeters = 8;

function badges(status) {
  const badge = (text, level = "") => html("span", { class: `badge ${level}` }, text);
  return [
    status.plan && badge(`${status.plan} plan`),
    !status.allowed && badge(status.suspended ? "Suspended" : "Limit reached", "full"),
    status.over_limit && badge("In overage", "near"),
  ].filter(Boolean);
}

function limitsCard({ limits }) {
  const meters = html("div", { class: "limits" });
  const more = folded(meters, limits, (gauge) => limitMeter(gauge, isAdmin()), fewMeters);
  return card("Limits", null, limits.length > 0 ? meters : html("p", { class: "muted" }, "No limits apply."), more);
}

function endpointsCard({ breakdown, total_quantity: units }) {
  const columns = [{ title: "Endpoint", cell: (row) => html("code", {}, row.endpoint) }, ...usageColumns, shareColumn(units)];
  const byUnits = breakdown.toSorted((a, b) => Number(b.quantity) - Number(a.quantity));
  return card("Endpoints", note(`${counted(breakdown.length, "endpoint")}, by units`), table("Endpoints", columns, byUnits));
}

function usageCards(usage, dailyLimit) {
  if (usage.total === 0) return [html("section", { class: "card" }, blank("No usage in this range."))];
  const average = Number(usage.total_quantity) / daysIn(usage);
  return [
    totals({
      Units: usage.total_quantity,
      Events: usage.total,
      "Daily average": average < 100 ? Math.round(10 * average) / 10 : Math.round(average),
      "Days with usage": usage.days.length,
    }),
    usage.total_quantity > 0 && daysCard(usage, dailyLimit),
    endpointsCard(usage),
  ].filter(Boolean);
}

export async function loadUser(route, signal) {
  const status = await request(isAdmin() ? quotaPath(route.user) : "me", { signal });
  const span = spanOf(route, status.day);
  const usage = await request(breakdownPath(status.user_id), { query: span, signal });
  return {
    title: typeof status.user_id === "number" ? `User ${status.user_id}` : status.user_id,
    status,
    span,
    period: formatSpan(span),
    badges: badges(status),
    limits: [limitsCard(status)],
    content: usageCards(usage, status.daily_limit),
  };
}
