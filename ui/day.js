// One day of one user: its endpoints and events, which the admin can void.

import { isAdmin, readStatus, segment, write } from "./api.js";
import { field, input, openDialog, valueOf } from "./dialog.js";
import { html } from "./dom.js";
import { amountOf, formatDay, formatFullInstant, formatTime } from "./format.js";
import { linkWith } from "./route.js";
import { actionColumn, pagedTable } from "./table.js";
import { endpointsCard, memberUsageCard, meterChips, readUsage } from "./usage.js";
import { nameOf, userTitle } from "./user.js";
import { backLink, badge, card, code, note, rowButton } from "./widgets.js";

// The server sums the endpoints that do not fit in a day under this name, which no event has.
const otherEndpoints = "(other)";

const amounts = (quantities = {}) => Object.entries(quantities).map(([meter, count]) => amountOf(count, meter)).join(", ");
const chargeOf = (event) => amounts({ units: event.quantity, ...event.quantities });

const voidEvent = (event, zone) => openDialog({
  title: "Void this event?",
  intro: [chargeOf(event), " on ", code(event.endpoint), `, ${formatFullInstant(event.occurred_at, zone)}. `,
    "It leaves every total, and stays listed as void. This cannot be undone."],
  content: field("Reason", input("reason", { required: true })),
  action: "Void event",
  danger: true,
  async submit() {
    await write("POST", `usage/${segment(event.user_id)}/events/${event.event_id}/void`, { reason: valueOf("reason") });
    return "Event voided";
  },
});

const references = (event) => [
  note(code(event.event_id)),
  event.idempotency_key && note("Idempotency key ", code(event.idempotency_key)),
  event.key_id && note("API key ", code(event.key_id)),
];

async function eventsCard({ user_id: user, timezone }, { day, endpoint }) {
  const columns = [
    {
      title: "Endpoint and time",
      cell: (event) => [code(event.endpoint), note(formatTime(event.occurred_at, timezone)), event.void && note("Voided: ", html("bdi", {}, event.void_reason))],
    },
    { title: "Ids", kind: "extra", cell: references },
    {
      title: "Charge",
      kind: "amounts",
      cell: (event) => [html(event.void ? "s" : "span", {}, chargeOf(event)), event.credited && note(`${amounts(event.credited)} from grants`)],
    },
    actionColumn((event) =>
      (event.void ? badge("Void") : isAdmin() && rowButton("Void", event.event_id, () => voidEvent(event, timezone)))),
  ];
  const events = await pagedTable("Events", columns, {
    path: `usage/${segment(user)}/events`,
    query: { date: day, limit: endpoint ? 1000 : 50 },
    list: "events",
    keep: (event) => !endpoint || event.endpoint === endpoint,
    none: "No events of this user’s own.",
  }).catch((problem) => {
    // Retention removes a day's events and keeps its totals.
    if (problem.code !== "events_removed") throw problem;
    return note(problem.message);
  });
  const scope = endpoint ? ["Only ", code(endpoint), " · ", html("a", { href: linkWith({ endpoint: "" }) }, "Show all")] : "The last recorded first";
  return card("Events", note(scope), events);
}

export async function loadDay(route) {
  const { day, meter } = route;
  const status = await readStatus(route.user);
  const [usage, events] = await Promise.all([readUsage(status.user_id, { date: day }, meter), eventsCard(status, route)]);
  const endpointLink = (endpoint) => (endpoint === otherEndpoints ? code(endpoint) : html("a", { href: linkWith({ endpoint }) }, code(endpoint)));
  return {
    title: formatDay(day),
    back: backLink(linkWith({ day: "", endpoint: "" }), userTitle(status.user_id)),
    content: [
      usage.total > 0 && [meterChips(usage), endpointsCard(usage, endpointLink), memberUsageCard(usage, (member) => nameOf(member, { day }))],
      events,
    ],
  };
}
