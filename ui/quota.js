// The quota editor. It sends only what was changed, so it keeps what another admin has done meanwhile.

import { parseCount } from "./amounts.js";
import { readStatus, request, segment, write } from "./api.js";
import { ask, field, input, openDialog, valueOf } from "./dialog.js";
import { byId, html, select } from "./dom.js";
import { addDays, counted, formatDay, formatSpan } from "./format.js";
import { limitFields, parseSwitch } from "./limit-fields.js";
import { Problem } from "./problem.js";

function accountFields(status, plans, onPlan) {
  const planOptions = (none) => [["", none], ...plans.map(({ name }) => [name, name])];
  const onNextPlan = ({ target }) => {
    if (!target.value) byId("next_plan_on").value = "";
  };
  return html("div", { class: "trio" },
    field("Plan", select({ id: "plan", change: onPlan }, planOptions("No plan"), status.plan)),
    field("Next plan", select({ id: "next_plan", change: onNextPlan }, planOptions("None"), status.next_plan)),
    field("Next plan starts", input("next_plan_on", { type: "date", value: status.next_plan_on ?? "" })),
    field("Billing day of the month", input("billing_day", { inputmode: "numeric", placeholder: "1", value: status.billing_day })),
    field("Member of the pool", input("parent", { placeholder: "None, or a user’s id", value: status.parent ?? "" })),
    field("Access", select({ id: "suspended" }, [["false", "Active"], ["true", "Suspended"]], String(status.suspended))));
}

const readAccount = () => ({
  plan: valueOf("plan"),
  next_plan: valueOf("next_plan"),
  next_plan_on: valueOf("next_plan_on"),
  billing_day: valueOf("billing_day", parseCount),
  parent: valueOf("parent"),
  suspended: valueOf("suspended", parseSwitch),
});

// cycleChanges asks the server what a body would do to the billing cycle, and puts that into sentences.
async function cycleChanges({ cycle: was }, body) {
  const { cycle, previous_cycle: previous } = await request("quotas", { method: "POST", query: { dry_run: true }, body });
  if (cycle.from === was.from && cycle.to === was.to) return [];
  if (cycle.from === was.from) {
    return [`The current cycle becomes ${formatSpan(cycle)}, in place of ${formatSpan(was)}. The next one starts on ${formatDay(addDays(cycle.to, 1))}.`];
  }
  return [
    `A new cycle starts at once, with a fresh allowance: ${formatSpan(cycle)}.`,
    `The cycle of ${formatSpan(was)} ends early, and is invoiced by itself as ${formatSpan(previous)}.`,
  ];
}

// A mistyped pool would have no plan, and its default limit would refuse the member.
async function checkParent(parent) {
  const { known } = await readStatus(parent).catch((problem) => {
    throw problem.field ? new Problem(problem.calling("This"), { field: "parent" }) : problem;
  });
  if (!known) throw new Problem("No such user is known. Give the pool a quota of its own first.", { field: "parent" });
}

async function save(status, changes) {
  const body = { user_id: status.user_id, ...changes };
  if (changes.parent) await checkParent(changes.parent);
  const text = "billing_day" in changes ? await cycleChanges(status, body) : [];
  if (text.length > 0 && !(await ask({ title: "Change the billing cycle?", text, action: "Change it and save" }))) return null;
  await write("POST", "quotas", body);
  return `Quota of ${status.user_id} saved`;
}

async function remove(status) {
  const { user_id: user } = status;
  const text = [
    "This removes the plan, every override, the billing day, any pool membership and any suspension. Usage is kept.",
    status.members > 0 && `The pool keeps its ${counted(status.members, "member")}. The server’s default daily limit then binds the whole pool.`,
    ...(status.billing_day > 1 ? await cycleChanges(status, { user_id: user, billing_day: null }) : []),
  ];
  if (!(await ask({ title: `Remove the quota of ${user}?`, text, action: "Remove quota", danger: true }))) return null;
  await write("DELETE", `quotas/${segment(user)}`);
  return `Quota of ${user} removed`;
}

export async function editQuota(user) {
  // The page may have been open for hours, so the editor starts from a fresh read.
  const [status, { plans }, { meters }] = await Promise.all([readStatus(user), request("plans"), request("meters")]);
  const limits = limitFields(status.overrides ?? {}, meters, { inherits: true });
  const showPlan = () => limits.inherit(plans.find(({ name }) => name === byId("plan").value), { isMember: Boolean(status.parent) });
  const read = () => ({ ...readAccount(), ...limits.read() });
  // After a save whose reply was lost, the server may hold either value of these. A new user needs some field to be stored.
  const unsure = new Set(status.known ? [] : ["suspended"]);

  async function submit() {
    const typed = read();
    const names = Object.keys(typed).filter((name) => unsure.has(name) || JSON.stringify(typed[name]) !== JSON.stringify(atFirst[name]));
    if (names.length === 0) return "Nothing was changed";
    // A change of plan by itself would cancel the next plan, which the form still shows.
    if (names.some((name) => name === "plan" || name.startsWith("next_plan"))) names.push("next_plan", "next_plan_on");
    try {
      return await save(status, Object.fromEntries(names.map((name) => [name, typed[name]])));
    } catch (problem) {
      if (problem.mayBeStored) for (const name of names) unsure.add(name);
      throw problem;
    }
  }

  // A removal whose reply was lost may have cleared every field.
  const submitRemoval = () => remove(status).catch((problem) => {
    if (problem.mayBeStored) for (const name of Object.keys(atFirst)) unsure.add(name);
    throw problem;
  });

  openDialog({
    title: `${status.known ? "Quota of" : "New user"} ${user}`,
    intro: "An empty field follows the plan. Write limits as 25,000, 25k or unlimited.",
    content: [accountFields(status, plans, showPlan), html("hr"), limits.nodes],
    action: "Save",
    kind: "wide",
    submit,
    removal: status.overrides && { label: "Back to default…", submit: submitRemoval },
  });
  showPlan();
  const atFirst = read();
}
