// Dialogs that change something. Each is made anew, so a hung save in one cannot hold up the next.
// A control's id is the API's name for its field, which is how a problem finds its place.

import { byId, html, onSubmit, put, whileBusy } from "./dom.js";
import { reportChange } from "./notices.js";
import { Problem, isAbandoned } from "./problem.js";
import { muted } from "./widgets.js";

export const errorLine = (id) => html("p", { id: `${id}-error`, class: "error", role: "alert" });
export const input = (id, attributes = {}) => html("input", { id, autocapitalize: "none", spellcheck: "false", ...attributes });
export const pair = (...fields) => html("div", { class: "pair" }, fields);

export function field(label, control, hint) {
  const { id } = control;
  control.setAttribute("aria-describedby", `${id}-error ${id}-hint`);
  return html("div", { class: "field" },
    html("label", { for: id }, label), control, errorLine(id), hint && html("p", { id: `${id}-hint`, class: "hint" }, hint));
}

// valueOf reads a control. By default that is its text, or null if it is empty.
export function valueOf(id, parse = (text) => text.trim() || null) {
  try {
    return parse(byId(id).value);
  } catch ({ message }) {
    throw new Problem(message, { field: id });
  }
}

function show(title, content, buttons, kind) {
  const form = html("form", { autocomplete: "off" }, html("h2", {}, title), content, html("footer", {}, buttons));
  const dialog = html("dialog", { "aria-label": title, class: kind, close: () => dialog.remove() }, form);
  document.body.append(dialog);
  dialog.showModal();
  return { dialog, form };
}

const closeButton = (label, attributes) =>
  html("button", { type: "button", ...attributes, click: ({ target }) => target.closest("dialog").close() }, label);

export function closeDialogs() {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
}

export const tell = (title, ...content) => show(title, content, closeButton("Done", { id: "done", class: "primary" }));

// ask puts a question over an open dialog, and resolves to whether the answer was yes.
export function ask({ title, text, action, danger }) {
  const { dialog, form } = show(title, text.filter(Boolean).map((line) => html("p", {}, line)), [
    html("button", { id: "confirm", class: danger ? "primary danger" : "primary" }, action),
    closeButton("Cancel", { id: "decline", autofocus: true }),
  ], "question");
  onSubmit(form, () => dialog.close("yes"));
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes")));
}

function showProblem(form, problem) {
  const [name] = (problem.field ?? "").match(/^\w+/) ?? [];
  const line = name && form.querySelector(`#${name}-error`);
  if (!line) return put(byId("dialog-error"), problem.message).scrollIntoView({ block: "nearest" });
  put(line, problem.calling(name === problem.field && "This"));
  byId(name).setAttribute("aria-invalid", "true");
  byId(name).focus();
  line.scrollIntoView({ block: "nearest" });
}

// openDialog runs submit, or the removal's, which resolves to what was done, or to nothing if the dialog is to stay.
// The page is read again whenever the server may have changed, also if the dialog has been closed meanwhile.
export function openDialog({ title, intro, content, action, danger, kind, submit, removal }) {
  async function attempt(work) {
    for (const line of form.querySelectorAll(".error")) put(line);
    for (const control of form.querySelectorAll("[aria-invalid]")) control.removeAttribute("aria-invalid");
    try {
      const done = await work();
      if (!done) return;
      dialog.close();
      reportChange({ done });
    } catch (problem) {
      if (isAbandoned(problem)) return;
      if (problem.mayBeStored) problem.message += " The change may have been stored all the same.";
      if (!dialog.open) return reportChange({ problem: new Problem(`${title}: ${problem.message}`) });
      showProblem(form, problem);
      if (problem.mayBeStored || problem.refusesKey) reportChange();
    }
  }
  const { dialog, form } = show(title, [intro && muted(intro), content, errorLine("dialog")], [
    html("button", { id: "save", class: danger ? "primary danger" : "primary" }, action),
    closeButton("Cancel", { id: "cancel", autofocus: !content }),
    removal && html("button", {
      id: "remove", type: "button", class: "quiet danger", click: () => whileBusy(form, () => attempt(removal.submit)),
    }, removal.label),
  ], kind);
  onSubmit(form, () => attempt(submit));
  dialog.addEventListener("close", () => form.hasAttribute("aria-busy") && reportChange());
}
