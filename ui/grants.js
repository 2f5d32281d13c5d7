// A user's grants: prepaid packs and goodwill, which add room to a month limit.

import { parseCount } from "./amounts.js";
import { write } from "./api.js";
import { field, input, openDialog, pair, valueOf } from "./dialog.js";
import { html, select } from "./dom.js";
import { amountOf, formatFullInstant, formatNumber } from "./format.js";
import { expiryOf } from "./keys.js";
import { actionColumn, numberColumn, pagedTable } from "./table.js";
import { button, card, note, rowButton } from "./widgets.js";

function addGrant({ user_id: user, limits }) {
  // With no month limit to add to, the server says why there can be no grant.
  const monthly = limits.filter(({ per, endpoint, pool }) => per === "month" && !endpoint && !pool).map(({ meter }) => meter);
  const meters = monthly.length > 0 ? monthly : ["units"];
  // Saving again after a lost reply must not grant twice.
  const retryKey = crypto.getRandomValues(new Uint32Array(4)).join("-");
  openDialog({
    title: `Add a grant for ${user}`,
    intro: "It is used once the cycle’s allowance is, and what is left carries into later cycles.",
    content: pair(
      field("Quantity", input("quantity", { required: true, placeholder: "25,000 or 25k" })),
      field("Meter", select({ id: "meter" }, meters.map((meter) => [meter, meter]))),
      field("Reason", input("reason", { placeholder: "Optional" })),
      field("Expires", input("expires_at", { type: "date" }), "As this day begins. Leave it empty for never.")),
    action: "Add grant",
    async submit() {
      const grant = { meter: valueOf("meter"), quantity: valueOf("quantity", parseCount), reason: valueOf("reason"), expires_at: valueOf("expires_at") };
      await write("POST", "grants", { user_id: user, ...grant, idempotency_key: retryKey });
      return "Grant added";
    },
  });
}

const withdraw = (grant) => openDialog({
  title: "Withdraw this grant?",
  intro: `${grant.user_id} loses the ${amountOf(grant.remaining, grant.meter)} left of it. What was used stays credited.`,
  action: "Withdraw",
  danger: true,
  async submit() {
    await write("DELETE", `grants/${grant.grant_id}`);
    return "Grant withdrawn";
  },
});

export async function grantsCard(status) {
  const { user_id: user, timezone } = status;
  const sizeOf = (grant) => amountOf(grant.quantity, grant.meter);
  const columns = [
    { title: "Grant", cell: (grant) => [sizeOf(grant), grant.reason && note(html("bdi", {}, grant.reason))] },
    { title: "Added", kind: "extra", cell: (grant) => formatFullInstant(grant.created_at, timezone) },
    { title: "Expires", kind: "extra", cell: (grant) => expiryOf(grant, timezone) },
    numberColumn("Used", (grant) => grant.drawn, "extra"),
    { title: "Left", kind: "number", cell: (grant) => (grant.withdrawn ? "Withdrawn" : formatNumber(grant.remaining)) },
    actionColumn((grant) => grant.remaining > 0 && rowButton("Withdraw", sizeOf(grant), () => withdraw(grant))),
  ];
  const grants = await pagedTable("Grants", columns, { path: "grants", query: { user_id: user }, list: "grants", none: "No grants." });
  return card("Grants", button("Add a grant…", { id: "add-grant" }, () => addGrant(status)), grants);
}
