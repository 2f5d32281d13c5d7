// The admin's view of all users.

import { readCalendar, request } from "./api.js";
import { attentionCard, waitOf } from "./attention.js";
import { html } from "./dom.js";
import { counted, formatSpan } from "./format.js";
import { rangeProblem, spanOf } from "./range.js";
import { numberColumn, shareColumn, table } from "./table.js";
import { blank, card, code, linkToUser, note, totals } from "./widgets.js";

const longestList = 100;

function topUsers({ top, active_users: activeUsers, total_quantity: units }) {
  if (top.length === 0) return card("Top users", null, blank("No usage in this range."));
  const columns = [
    { title: "User", cell: (user) => linkToUser(user.user_id) },
    { title: "Plan", kind: "extra muted", cell: (user) => user.plan ?? "–" },
    numberColumn("Events", (user) => user.count),
    numberColumn("Units", (user) => user.quantity),
    shareColumn((user) => user.quantity, units),
  ];
  const scope = top.length < activeUsers ? `The top ${top.length} of ${counted(activeUsers, "user")}, by units` : "By units";
  return card("Top users", note(scope), table("Top users", columns, top));
}

function firstEvent() {
  const command = [
    `curl ${new URL("usage", document.baseURI)}`,
    `-H "X-Machine-Key: $MACHINE_KEY"`,
    `-d '{"user_id":7,"endpoint":"GET /orders"}'`,
  ].join(" \\\n  ");
  return html("section", { class: "card empty" },
    html("h2", {}, "No usage in this range"),
    html("p", {}, "If meterd is new, record a first event and then refresh."),
    html("pre", {}, code(command)),
    note("A generated machine key is in ", code("machine.key"), " in the server’s data directory."));
}

function usageCards(overview) {
  const { total_quantity: units, total, active_users: activeUsers } = overview;
  return [totals({ Units: units, Events: total, "Active users": activeUsers }), topUsers(overview)];
}

export async function loadOverview(route) {
  const calendar = await readCalendar();
  const span = spanOf(route, calendar.day);
  const read = (days) => request("usage/overview", { query: { ...days, state: route.state, limit: longestList } });
  const view = { title: "All users", calendar, span, download: { today: calendar.day } };
  const standing = (overview) => ({
    now: attentionCard(overview, route.state),
    wait: Math.min(...overview.attention.map((listed) => waitOf(listed) ?? Infinity)),
  });
  let overview;
  try {
    overview = await read(span);
  } catch (problem) {
    // Who is refused now does not depend on the range.
    return { ...view, content: rangeProblem(problem), ...standing(await read({})) };
  }
  const isEmpty = overview.active_users === 0 && overview.attention.length === 0 && !route.state;
  return {
    ...view,
    period: `${formatSpan(span)} · ${overview.timezone}`,
    ...(!isEmpty && standing(overview)),
    content: isEmpty ? firstEvent() : usageCards(overview),
  };
}
