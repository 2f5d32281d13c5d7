// The fields that plans and quotas share.

import { limitText, parseCount, parseLimit } from "./amounts.js";
import { field, input, valueOf } from "./dialog.js";
import { byId, html, select } from "./dom.js";
import { entriesOf, limitRows } from "./limit-rows.js";

const amounts = {
  daily_limit: { label: "Units per day", per: "day", parse: parseLimit, otherwise: "No limit" },
  monthly_limit: { label: "Units per billing cycle", per: "month", parse: parseLimit, otherwise: "No limit" },
  rate_limit: { label: "Calls per rate window", parse: parseLimit, otherwise: "No limit" },
  rate_window_seconds: { label: "Rate window in seconds", parse: parseCount, otherwise: "60" },
};

const enforcement = (enforce) => (enforce === false ? "Allow overage" : "Refuse calls");

export const parseSwitch = (text) => (text === "" ? null : text === "true");

// limitFields shows a plan's limits, or a quota's own. What a quota's plan gives is only
// a placeholder, so that saving never turns it into an override.
export function limitFields(own, meters, { inherits }) {
  const rows = limitRows(entriesOf(own), meters, { inherits });
  const choices = [inherits && ["", ""], ["true", enforcement(true)], ["false", enforcement(false)]].filter(Boolean);
  return {
    nodes: [
      html("div", { class: "trio" },
        Object.entries(amounts).map(([name, { label, otherwise }]) =>
          field(label, input(name, { value: own[name] ? limitText(own[name]) : "", placeholder: otherwise }))),
        field("Over a limit", select({ id: "enforce" }, choices, String(own.enforce ?? "")))),
      rows.node,
    ],

    inherit(plan) {
      for (const [name, { per, otherwise }] of Object.entries(amounts)) {
        const size = plan?.[name] ?? plan?.limits.find((entry) => entry.meter === "units" && entry.per === per && !entry.endpoint)?.limit;
        byId(name).placeholder = size === undefined ? otherwise : `${limitText(size)} (plan)`;
      }
      if (!plan) byId("daily_limit").placeholder = "The server’s default";
      byId("enforce").options[0].text = `${enforcement(plan?.enforce)} (${plan ? "plan" : "default"})`;
      // A quota's own endpoint_limits stand in the place of all of the plan's.
      rows.inherit(entriesOf({ limits: plan?.limits, endpoint_limits: own.endpoint_limits ? null : plan?.endpoint_limits }));
    },

    read: () => ({
      ...Object.fromEntries(Object.entries(amounts).map(([name, { parse }]) => [name, valueOf(name, parse)])),
      enforce: valueOf("enforce", parseSwitch),
      ...rows.read(),
    }),
  };
}
