// The parts of a breakdown that a range and a single day share: its meters, endpoints and members.

import { request, segment } from "./api.js";
import { counted } from "./format.js";
import { meterTitle } from "./gauge.js";
import { linkWith } from "./route.js";
import { numberColumn, shareColumn, table } from "./table.js";
import { card, chips, note } from "./widgets.js";

// A meter may be named like something that every object has.
const declaredQuantity = ({ quantities }, meter) => (quantities && Object.hasOwn(quantities, meter) ? quantities[meter] : 0);

// readUsage adds the meter that is shown, its total, and a function that gives a row's or a day's quantity of it.
export async function readUsage(user, query, chosen) {
  const meter = chosen || "units";
  const usage = await request(`usage/${segment(user)}/breakdown`, { query });
  const quantityOf = (row) => (meter === "units" ? row.quantity : declaredQuantity(row, meter));
  return { ...usage, meter, quantityOf, whole: quantityOf({ ...usage, quantity: usage.total_quantity }) };
}

export function meterChips({ meter: shown, total_quantity: units, quantities }) {
  const meters = Object.entries({ units, [shown]: shown === "units" ? units : 0, ...quantities });
  return meters.length > 1 && chips("Meters", meters.map(([meter, count]) =>
    ({ id: `meter-${meter}`, href: linkWith({ meter }), isCurrent: meter === shown, text: meterTitle(meter), count })));
}

export const usageColumns = ({ meter, quantityOf }) => [numberColumn("Events", (row) => row.count), numberColumn(meterTitle(meter), quantityOf)];

function rankingCard(title, scope, firstColumn, rows, usage) {
  const { meter, quantityOf, whole } = usage;
  const largestFirst = rows.toSorted((a, b) => Number(quantityOf(b)) - Number(quantityOf(a)));
  return card(title, note(`${scope}, by ${meter}`), table(title, [firstColumn, ...usageColumns(usage), shareColumn(quantityOf, whole)], largestFirst));
}

export function endpointsCard(usage, render) {
  const column = { title: "Endpoint", cell: (row) => render(row.endpoint) };
  return rankingCard("Endpoints", counted(usage.breakdown.length, "endpoint"), column, usage.breakdown, usage);
}

export function memberUsageCard(usage, render) {
  const { members = [], member_count: count } = usage;
  if (members.length === 0) return null;
  const scope = `${members.length < count ? `The top ${members.length} of ` : ""}${counted(count, "member")}`;
  return rankingCard("Usage by member", scope, { title: "Member", cell: (row) => render(row.user_id) }, members, usage);
}
