// The fields that plans and quotas share.

import { limitText, parseCount, parseLimit } from "./amounts.js";
import { field, input, valueOf } from "./dialog.js";
import { byId, html, select } from "./dom.js";
import { entriesOf, limitRows } from "./limit-rows.js";

const amounts = {
  daily_limit: { label: "Units per day", parse: parseLimit, otherwise: "No limit" },
  monthly_limit: { label: "Units per billing cycle", parse: parseLimit, otherwise: "No limit" },
  rate_limit: { label: "Calls per rate window", parse: parseLimit, otherwise: "No limit" },
  rate_window_seconds: { label: "Rate window in seconds", parse: parseCount, otherwise: "60" },
};

const windowNames = { 1: "second", 60: "minute", 3600: "hour" };

// fieldOf names the field that sets the same limit as an entry of a list, if one does.
function fieldOf({ meter, per, endpoint }, windowSeconds) {
  const fields = { "units day": "daily_limit", "units month": "monthly_limit", [`calls ${windowNames[windowSeconds]}`]: "rate_limit" };
  return !endpoint && fields[`${meter} ${per}`];
}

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

    inherit(plan, { isMember }) {
      const replacing = (entry) => fieldOf(entry, byId("rate_window_seconds").value.replace(/\D/g, "") || (plan?.rate_window_seconds ?? 60));
      const isTyped = (name) => name && byId(name).value !== "";
      // A field would replace the row of the same limit, and drop what else that row says. So only one of the two is offered.
      function showFields() {
        const listed = [...(own.limits ?? []), ...(plan?.limits ?? [])].map(replacing);
        for (const [name, { otherwise }] of Object.entries(amounts)) {
          const control = byId(name);
          control.disabled = listed.includes(name) && !isTyped(name);
          control.placeholder = plan?.[name] ? `${limitText(plan[name])} (plan)` : otherwise;
          if (control.disabled) control.placeholder = "Set in the list below";
        }
        if (!plan && !isMember && !byId("daily_limit").disabled) byId("daily_limit").placeholder = "The server’s default";
      }
      showFields();
      byId("rate_window_seconds").oninput = showFields;
      byId("enforce").options[0].text = `${enforcement(plan?.enforce)} (${plan ? "plan" : "default"})`;
      // A quota's own endpoint_limits stand in the place of all of the plan's.
      const planEntries = entriesOf({ limits: plan?.limits, endpoint_limits: own.endpoint_limits ? null : plan?.endpoint_limits });
      rows.inherit(planEntries.filter((entry) => !isTyped(replacing(entry))));
    },

    read: () => ({
      ...Object.fromEntries(Object.entries(amounts).map(([name, { parse }]) => [name, valueOf(name, parse)])),
      enforce: valueOf("enforce", parseSwitch),
      ...rows.read(),
    }),
  };
}
