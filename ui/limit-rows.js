// The editor of a list of limits, one to a row. In a quota, the plan's rows are shown too, with their sizes
// as placeholders. Only a row that is changed becomes the user's own, so the plan's others stay.

import { limitText, parseLimit } from "./amounts.js";
import { errorLine } from "./dialog.js";
import { html, put, select } from "./dom.js";
import { Problem } from "./problem.js";
import { button, note } from "./widgets.js";

const periods = [["month", "a cycle"], ["day", "a day"], ["hour", "an hour"], ["minute", "a minute"], ["second", "a second"]];
const pastTheLimit = [["", "As above"], ["true", "Refuse"], ["false", "Allow overage"]];

const keyOf = ({ meter, per, endpoint = "" }) => `${meter} ${per} ${endpoint.trim().toLowerCase()}`;

// entriesOf lists a plan's or quota's limits in either spelling. Those of endpoint_limits are marked, to be written back there.
export const entriesOf = ({ endpoint_limits: byEndpoint, limits }) => [
  ...Object.entries(byEndpoint ?? {}).map(([endpoint, limit]) => ({ meter: "units", per: "day", endpoint, limit, isShort: true })),
  ...(limits ?? []),
];

// A row holds the texts of its controls.
const rowOf = ({ meter, per, endpoint = "", limit, enforce, stop_all: stopAll = false, isShort }) =>
  ({ meter, per, endpoint, limit: limitText(limit), enforce: String(enforce ?? ""), stopAll, isShort });

const followsPlan = ({ limit, enforce, stopAll, plan }) => plan && limit.trim() === "" && enforce === plan.enforce && stopAll === plan.stopAll;

function entryOf({ meter, per, endpoint, limit, enforce, stopAll, plan }) {
  const size = parseLimit(limit.trim() || (plan?.limit ?? ""));
  if (size === null) throw new Problem("Give each row a limit, or remove it.");
  return { meter, per, endpoint: endpoint.trim() || undefined, limit: size, enforce: enforce ? enforce === "true" : undefined, stop_all: stopAll || undefined };
}

function readRows(rows) {
  const byEndpoint = new Map();
  const limits = [];
  const own = rows.filter((row) => !followsPlan(row));
  for (const row of own) {
    const entry = entryOf(row);
    const staysShort = row.isShort && entry.endpoint && keyOf(entry).startsWith("units day ") && !row.enforce && !row.stopAll;
    if (staysShort && !byEndpoint.has(entry.endpoint)) byEndpoint.set(entry.endpoint, entry.limit);
    else limits.push(entry);
  }
  // When its last row moves to the list, endpoint_limits stays, empty. Clearing it would bring the plan's back.
  return { endpoint_limits: own.some((row) => row.isShort) ? Object.fromEntries(byEndpoint) : null, limits: limits.length > 0 ? limits : null };
}

function controlsOf(row, meters, remove) {
  const bound = (name, label, isPartOfKey) => ({
    name,
    "aria-label": label,
    disabled: Boolean(isPartOfKey && row.plan),
    input({ target }) {
      row[name] = target.type === "checkbox" ? target.checked : target.value;
    },
  });
  const text = { autocapitalize: "none", spellcheck: "false" };
  return html("li", {},
    html("input", { ...bound("limit", "Limit"), ...text, value: row.limit, placeholder: row.plan ? `${row.plan.limit} (plan)` : "Limit" }),
    select(bound("meter", "Meter", true), meters.map(({ name }) => [name, name]), row.meter),
    select(bound("per", "Period", true), periods, row.per),
    html("input", { ...bound("endpoint", "Endpoint", true), ...text, value: row.endpoint, placeholder: "Any endpoint" }),
    select(bound("enforce", "Over this limit"), pastTheLimit, row.enforce),
    html("label", {}, html("input", { ...bound("stopAll", "Stop all"), type: "checkbox", checked: row.stopAll }), "Stop all"),
    !row.plan && button("×", { class: "quiet", "aria-label": "Remove this limit" }, remove));
}

// limitRows returns the editor's node, a way to show a plan's entries in it, and a way to read the user's own.
// A quota's new row never goes to endpoint_limits, which would lift all of the plan's.
export function limitRows(entries, meters, { inherits }) {
  let rows = entries.map(rowOf);
  const list = html("ul", { class: "limit-rows" });
  const show = () => put(list, rows.map((row) => controlsOf(row, meters, () => {
    rows = rows.filter((other) => other !== row);
    show();
    add.focus();
  })));
  const add = button("Add a limit", { id: "add-limit" }, () => {
    rows.push({ ...rowOf({ meter: "units", per: "day", isShort: !inherits }), limit: "" });
    show().querySelector("li:last-child input").focus();
  });
  show();
  return {
    node: html("fieldset", { id: "limits", tabindex: -1 },
      html("legend", {}, "Limits by meter or endpoint"), list, errorLine("limits"),
      html("div", { class: "inline" }, add,
        note("At the gate, {id} in an endpoint matches one segment, and a last * the rest. A full limit with “Stop all” also refuses calls that do not use its meter."))),

    inherit(planEntries) {
      const own = new Map(rows.filter((row) => !followsPlan(row)).map((row) => [keyOf(row), { ...row, plan: null }]));
      const inherited = planEntries.map(rowOf).map((plan) => ({ ...plan, limit: "", isShort: false, ...own.get(keyOf(plan)), plan }));
      for (const row of inherited) own.delete(keyOf(row));
      rows = [...inherited, ...own.values()];
      show();
    },

    read() {
      try {
        return readRows(rows);
      } catch ({ message }) {
        throw new Problem(message, { field: "limits" });
      }
    },
  };
}
