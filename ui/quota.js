// The quota editor. Its fields hold only the user's own settings; what the
// plan gives is a placeholder, so that saving never turns it into an override.

import { endpointLimitsText, limitText, parseCount, parseEndpointLimits, parseLimit } from "./amounts.js";
import { quotaPath, request } from "./api.js";
import { byId, html, onSubmit, whileBusy } from "./dom.js";

const limitField = { parse: parseLimit, text: limitText };
const countField = { parse: parseCount, text: String };
const switchField = { parse: (text) => (text === "" ? null : text === "true"), text: String };

// Each name is both the API's field and its control's id. They are in the order of the form.
const fields = {
  plan: { parse: (text) => text || null, text: String },
  billing_day: countField,
  daily_limit: limitField,
  monthly_limit: limitField,
  rate_limit: limitField,
  rate_window_seconds: countField,
  endpoint_limits: { parse: parseEndpointLimits, text: endpointLimitsText },
  enforce: switchField,
  suspended: switchField,
};

const dialog = byId("quota");
const form = byId("quota-form");

// The user in the editor, the plans on offer, and each field's text when it opened.
let editing = null;

const errorLine = (name) => byId(`${name}-error`);

function clearProblems() {
  for (const line of form.querySelectorAll(".error")) line.textContent = "";
  for (const name of Object.keys(fields)) byId(name).removeAttribute("aria-invalid");
}

function showProblem(name, message) {
  if (!Object.hasOwn(fields, name)) {
    errorLine("quota").textContent = message;
    return;
  }
  // The server starts with the field's name, which the label already gives.
  errorLine(name).textContent = message.startsWith(`${name} `) ? `This${message.slice(name.length)}.` : message;
  byId(name).setAttribute("aria-invalid", "true");
  form.querySelector("[aria-invalid]").focus();
}

function showInherited() {
  const plan = editing.plans.find(({ name }) => name === byId("plan").value);
  const inherit = (name, withoutPlan) => {
    byId(name).placeholder = plan?.[name] ? `${fields[name].text(plan[name])} (plan)` : withoutPlan;
  };
  inherit("daily_limit", plan ? "No limit" : "The server’s default");
  inherit("monthly_limit", "No limit");
  inherit("rate_limit", "No limit");
  inherit("rate_window_seconds", "60");
  inherit("endpoint_limits", "none");
  byId("enforce").options[0].text = `${plan?.enforce === false ? "Allow overage" : "Refuse calls"} (${plan ? "plan" : "default"})`;
}

// readChanges returns the fields whose value differs, or null after showing what cannot be read.
function readChanges() {
  const changes = {};
  for (const [name, { parse }] of Object.entries(fields)) {
    try {
      const value = parse(byId(name).value);
      if (JSON.stringify(value) !== JSON.stringify(parse(editing.texts[name]))) changes[name] = value;
    } catch (problem) {
      showProblem(name, problem.message);
    }
  }
  return form.querySelector("[aria-invalid]") ? null : changes;
}

async function write(path, options, done) {
  const started = editing;
  try {
    await request(path, options);
  } catch (problem) {
    if (editing === started) showProblem(problem.field, problem.message);
    else started.onSettled(problem);
    return;
  }
  if (editing === started) closeQuotaEditor();
  started.onSettled(null, done);
}

async function save() {
  clearProblems();
  const changes = readChanges();
  if (changes === null) return;
  if (Object.keys(changes).length === 0) closeQuotaEditor();
  else await write("quotas", { method: "POST", body: { user_id: editing.user, ...changes } }, "saved");
}

export function closeQuotaEditor() {
  editing = null;
  dialog.close();
  form.reset();
  byId("quota-title").textContent = "";
}

// openQuotaEditor calls onSettled(null, what) after a write, or onSettled(problem)
// for one that fails when the editor is no longer there to show it.
export function openQuotaEditor(status, plans, onSettled) {
  const own = { ...status.overrides, plan: status.plan, billing_day: status.billing_day, suspended: status.suspended ?? false };
  byId("quota-title").textContent = `Quota of ${status.user_id}`;
  byId("plan").replaceChildren(new Option("No plan", ""), ...plans.map(({ name }) => new Option(name, name)));
  editing = { user: status.user_id, plans, texts: {}, onSettled };
  for (const [name, { text }] of Object.entries(fields)) {
    editing.texts[name] = (own[name] ?? null) === null ? "" : text(own[name]);
    byId(name).value = editing.texts[name];
  }
  byId("quota-reset").hidden = !status.overrides;
  byId("reset-question").hidden = true;
  clearProblems();
  showInherited();
  dialog.showModal();
}

export function setUpQuotaEditor() {
  for (const name of Object.keys(fields)) {
    const control = byId(name);
    control.after(html("p", { id: `${name}-error`, class: "error", role: "alert" }));
    control.setAttribute("aria-describedby", `${name}-error ${control.getAttribute("aria-describedby") ?? ""}`);
  }
  onSubmit(form, save);
  dialog.addEventListener("cancel", closeQuotaEditor);
  byId("plan").addEventListener("change", showInherited);
  byId("quota-cancel").addEventListener("click", closeQuotaEditor);
  byId("quota-reset").addEventListener("click", () => {
    byId("reset-question").hidden = false;
    byId("reset-confirm").focus();
  });
  byId("reset-confirm").addEventListener("click", () =>
    whileBusy(form, () => write(quotaPath(editing.user), { method: "DELETE" }, "removed")));
}
