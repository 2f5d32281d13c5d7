// The admin's view of plans and meters, and the plan editor.

import { request, segment, write } from "./api.js";
import { ask, field, input, openDialog, valueOf } from "./dialog.js";
import { html } from "./dom.js";
import { limitFields } from "./limit-fields.js";
import { entriesOf } from "./limit-rows.js";
import { metersCard } from "./meters.js";
import { Problem } from "./problem.js";
import { actionColumn, table } from "./table.js";
import { allowanceOf } from "./verdict.js";
import { button, card, muted, rowButton } from "./widgets.js";

const fewLimits = 8;

// One call makes a plan or replaces all of it, at once for all its users. So it must not undo what the editor never showed.
async function save(name, body, opened) {
  const stored = (await request("plans")).plans.find((plan) => plan.name === name);
  if (stored?.updated_at !== opened.updated_at) {
    throw opened.name
      ? new Problem("This plan was changed or deleted after you opened it, so nothing was saved. Cancel, and edit it again.")
      : new Problem("There is a plan of this name. Edit that one, or choose another name.", { field: "plan" });
  }
  await write("PUT", `plans/${segment(name)}`, body);
  return `Plan ${name} saved`;
}

async function remove(name) {
  const text = ["A plan can be deleted only while no user is on it."];
  if (!(await ask({ title: `Delete the plan ${name}?`, text, action: "Delete plan", danger: true }))) return null;
  await write("DELETE", `plans/${segment(name)}`);
  return `Plan ${name} deleted`;
}

// editPlan with no name makes a new one.
async function editPlan(name) {
  const [plan, { meters }] = await Promise.all([name ? request(`plans/${segment(name)}`) : {}, request("meters")]);
  const limits = limitFields(plan, meters, { inherits: false });
  openDialog({
    title: name ? `Plan ${name}` : "New plan",
    intro: "A change applies at once to every user on the plan. Write limits as 25,000 or 25k.",
    content: [!name && html("div", { class: "trio" }, field("Name", input("plan", { required: true }))), limits.nodes],
    action: "Save",
    kind: "wide",
    submit: () => save(name ?? valueOf("plan"), limits.read(), plan),
    removal: name && { label: "Delete…", submit: () => remove(name) },
  });
}

function limitsOf(plan) {
  const entries = [
    { meter: "units", per: "day", limit: plan.daily_limit },
    { meter: "units", per: "month", limit: plan.monthly_limit },
    { meter: "calls", per: "window", window_seconds: plan.rate_window_seconds ?? 60, limit: plan.rate_limit },
    ...entriesOf(plan),
  ].filter(({ limit }) => typeof limit === "number");
  if (entries.length === 0) return muted("No limits");
  const item = (entry) => html("li", {}, allowanceOf(entry),
    !(entry.enforce ?? plan.enforce) && html("span", { class: "muted" }, ", then overage"),
    entry.stop_all && html("span", { class: "muted" }, ", stops all calls"));
  return html("ul", {}, entries.slice(0, fewLimits).map(item), entries.length > fewLimits && html("li", { class: "muted" }, `and ${entries.length - fewLimits} more`));
}

const columns = [
  { title: "Plan", kind: "name", cell: ({ name }) => name },
  { title: "Limits", cell: limitsOf },
  actionColumn(({ name }) => rowButton("Edit", name, () => editPlan(name))),
];

export async function loadPlans() {
  const [{ plans }, { meters }] = await Promise.all([request("plans"), request("meters")]);
  const list = plans.length > 0 ? table("Plans", columns, plans, 20) : muted("No plans yet. A user with no plan has the server’s default daily limit.");
  return {
    title: "Plans and meters",
    content: [card("Plans", button("New plan…", { id: "new-plan" }, () => editPlan()), list), metersCard(meters)],
  };
}
