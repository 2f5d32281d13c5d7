// One user's limits, days and endpoints: any user for the admin, else the key's holder.

import { isAdmin, readStatus } from "./api.js";
import { daysCard } from "./chart.js";
import { html } from "./dom.js";
import { erasureCard } from "./erasure.js";
import { daysIn, formatDay, formatSpan } from "./format.js";
import { gaugeTile, isLacking, meterTitle } from "./gauge.js";
import { grantsCard } from "./grants.js";
import { issueKeyButton, keysCard } from "./keys.js";
import { membersCard } from "./members.js";
import { editQuota } from "./quota.js";
import { rangeProblem, spanOf } from "./range.js";
import { userLink } from "./route.js";
import { endpointsCard, memberUsageCard, meterChips, readUsage } from "./usage.js";
import { stateBadge, verdict } from "./verdict.js";
import { backLink, badge, blank, button, card, code, folded, linkToUser, muted, note, totals } from "./widgets.js";

const fewGauges = 6;

export const userTitle = (user) => (typeof user === "number" ? `User ${user}` : user);

// nameOf links to another user for the admin. A key holder could not follow the link.
export const nameOf = (user, more) => (isAdmin() ? linkToUser(user, more) : String(user));

const badges = ({ plan, next_plan: nextPlan, next_plan_on: changeDay, parent, members, state }) => [
  plan && badge(`${plan} plan`),
  nextPlan && badge(`${nextPlan} from ${formatDay(changeDay)}`),
  parent && badge(["Member of ", nameOf(parent)]),
  members > 0 && badge("Pool"),
  stateBadge(state),
];

function limitsCard({ limits, cycle, timezone }) {
  // A limit that is reached must not be folded away.
  const rank = (gauge) => (limits.length > fewGauges && !isLacking(gauge) ? ["near", "overage", "full"].indexOf(gauge.state) : -1);
  const tiles = html("div", { class: "gauges" });
  const more = folded(tiles, limits.toSorted((a, b) => rank(b) - rank(a)), (gauge) => gaugeTile(gauge, timezone, isAdmin()), fewGauges);
  return card("Limits", note(`Billing cycle: ${formatSpan(cycle)}`), limits.length > 0 ? tiles : muted("No limits apply."), more);
}

// A little usage must not round to none.
const roundedAverage = (average) => (average < 100 ? Math.round(10 * average) / 10 || Number(average.toPrecision(1)) : Math.round(average));

function usageCards(usage, { day: today, limits }) {
  if (usage.total === 0) return html("section", { class: "card" }, blank("No usage in this range."));
  const { meter, whole, from, to } = usage;
  const average = Number(whole) / Math.max(1, daysIn({ from, to: to < today ? to : today }));
  const daily = limits.find((gauge) => gauge.meter === meter && gauge.per === "day" && !gauge.endpoint && !gauge.pool);
  return [
    meterChips(usage),
    totals({
      [meterTitle(meter)]: whole,
      Events: usage.total,
      "Daily average": roundedAverage(average),
      "Days with usage": usage.days.length,
    }),
    daysCard(usage, daily?.limit),
    endpointsCard(usage, code),
    memberUsageCard(usage, nameOf),
  ];
}

const unknownUser = (user) => html("section", { class: "card empty" },
  html("h2", {}, "No such user is known"),
  html("p", {}, "meterd has no usage, quota or key for ", code(String(user)), ". Ids must match exactly, also in upper and lower case."),
  html("div", { class: "inline" }, button("Add as a new user…", { id: "add-user" }, () => editQuota(user)), issueKeyButton(user)));

export async function loadUser(route) {
  const status = await readStatus(route.user);
  const { user_id: user, day: today, limits } = status;
  const view = { title: userTitle(user), back: isAdmin() && backLink(userLink(), "All users"), calendar: status };
  if (status.known === false) return { ...view, content: unknownUser(user) };

  // The waits start to run when the status arrives, however long the rest takes.
  const now = [verdict(status), limitsCard(status)];
  const span = spanOf(route, today);
  let period = "";
  const showUsage = (usage) => {
    period = `${formatSpan(span)} · ${status.timezone}`;
    return usageCards(usage, status);
  };
  const [content, ...account] = await Promise.all([
    readUsage(user, span, route.meter).then(showUsage, rangeProblem),
    ...(isAdmin() ? [membersCard(status), grantsCard(status), keysCard(status), erasureCard(user)] : []),
  ]);
  return {
    ...view,
    badges: badges(status),
    actions: isAdmin() && button("Edit quota", { id: "edit-quota", class: "primary" }, () => editQuota(user)),
    now,
    wait: status.allowed ? Math.min(...limits.map((gauge) => gauge.retry_after ?? Infinity)) : status.retry_after,
    span,
    period,
    content,
    account,
    download: isAdmin() && { today, user },
  };
}
