// The picker for a range of days.

import { byId, html, onSubmit } from "./dom.js";
import { addDays, monthBefore, monthStart } from "./format.js";
import { follow, linkWith } from "./route.js";

const lastDays = (count) => (today) => ({ from: addDays(today, 1 - count), to: today });

const custom = "";
const defaultPreset = "30d";
const presets = new Map([
  ["today", { label: "Today", span: lastDays(1) }],
  ["7d", { label: "7 days", span: lastDays(7) }],
  ["30d", { label: "30 days", span: lastDays(30) }],
  ["month", { label: "This month", span: (today) => ({ from: monthStart(today), to: today }) }],
  ["last-month", { label: "Last month", span: monthBefore }],
]);

let pressed = defaultPreset;

function presetOf({ range, from, to }) {
  if (from && to) return custom;
  return presets.has(range) ? range : defaultPreset;
}

export const spanOf = (route, today) => presets.get(presetOf(route))?.span(today) ?? { from: route.from, to: route.to };

// spanOnScreen is what the controls say, also before its figures have loaded or typed dates are applied.
export const spanOnScreen = (today) => presets.get(pressed)?.span(today) ?? { from: byId("from").value, to: byId("to").value };

function press(preset) {
  pressed = preset;
  for (const button of byId("presets").children) button.setAttribute("aria-pressed", button.value === preset);
  byId("custom-range").hidden = preset !== custom;
  byId("range").dispatchEvent(new Event("input"));
}

function fillDates({ from = "", to = "" }) {
  byId("from").value = from;
  byId("to").value = to;
}

export function markRange(route) {
  fillDates(route);
  press(presetOf(route));
}

// suggestDates gives the custom range a start, and never replaces dates that are being typed.
export function suggestDates(span) {
  if (pressed !== custom) fillDates(span);
}

// A rangeProblem is the server's refusal of a range, in the page's words. Any other problem is thrown on.
export function rangeProblem(problem) {
  const subject = { from: "The first day", to: "The last day" }[problem.field];
  if (!subject) throw problem;
  return html("p", { class: "notice", role: "alert" }, problem.calling(subject).replace("after from", "after the first"));
}

export function setUpRangePicker() {
  const addButton = (value, label, then) => byId("presets").append(html("button", {
    value,
    click() {
      press(value);
      then();
    },
  }, label));
  for (const [range, { label }] of presets) addButton(range, label, () => follow(linkWith({ range, from: "", to: "" })));
  addButton(custom, "Custom", () => byId("from").focus());
  onSubmit(byId("custom-range"), () => follow(linkWith({ range: "", ...spanOnScreen() })));
}
