// The admin's view of all users.

import { quotaPath, request } from "./api.js";
import { html } from "./dom.js";
import { counted, formatNumber, formatSpan } from "./format.js";
import { nearPercent, watchlistMeter } from "./meter.js";
import { spanOf, userLink } from "./route.js";
import { blank, card, folded, note, shareColumn, table, totals, usageColumns } from "./widgets.js";

const longestList = 100;
const shortWatchlist = 6;

const linkToUser = ({ user_id: user }) => html("a", { href: userLink(user) }, String(user));

function topUsers({ top, active_users: activeUsers, total_quantity: units }) {
  if (top.length === 0) return card("Top users", null, blank("No usage in this range."));
  const columns = [
    { title: "User", cell: linkToUser },
    { title: "Plan", kind: "plan muted", cell: (user) => user.plan ?? "–" },
    ...usageColumns,
    shareColumn(units),
  ];
  const scope = top.length < activeUsers ? `The top ${top.length} of ${counted(activeUsers, "user")}, by units` : "By units";
  return card("Top users", note(scope), table("Top users", columns, top));
}

function nearLimit({ near_limit: gauges, near_limit_users: count }) {
  const title = "Near a limit";
  if (count === 0) return card(title, null, blank(`No one is at ${nearPercent}% of a limit or above.`));
  const list = html("ul", { class: "watchlist" });
  const scope = gauges.length < count ? `The fullest ${gauges.length} of ${formatNumber(count)}` : `At ${nearPercent}% or above now`;
  return card(title, note(scope), list, folded(list, gauges, (gauge) => watchlistMeter(gauge, linkToUser(gauge)), shortWatchlist));
}

function firstEvent() {
  const command = [
    `curl ${new URL("usage", document.baseURI)}`,
    `-H "X-Machine-Key: $MACHINE_KEY"`,
    `-d '{"user_id":7,"endpoint":"GET /orders"}'`,
  ].join(" \\\n  ");
  return html("section", { class: "card first-event" },
    html("h2", {}, "No usage in this range"),
    html("p", {}, "If meterd is new, record a first event and then refresh."),
    html("pre", {}, html("code", {}, command)),
    html("p", { class: "hint" }, "A generated machine key is in ", html("code", {}, "machine.key"), " in the server’s data directory."));
}

export async function loadOverview(route, signal) {
  // Any user's status tells the server's day, without the overview's pass over all users.
  const { day: today } = await request(quotaPath(1), { signal });
  const span = spanOf(route, today);
  const overview = await request("usage/overview", { query: { ...span, limit: longestList }, signal });
  const isEmpty = overview.active_users === 0 && overview.near_limit_users === 0;
  return {
    title: "All users",
    today,
    span,
    period: `${formatSpan(span)} · ${overview.timezone}`,
    content: isEmpty ? [firstEvent()] : [
      totals({
        Units: overview.total_quantity,
        Events: overview.total,
        "Active users": overview.active_users,
        "Near a limit now": overview.near_limit_users,
      }),
      html("div", { class: "split" }, topUsers(overview), nearLimit(overview)),
    ],
  };
}
