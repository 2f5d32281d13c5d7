// What the page shows (a user, and a range of days) lives in the URL's
// fragment, so that links, reloads and the back button work.

import { byId, html, onSubmit } from "./dom.js";
import { addDays, monthBefore, monthStart } from "./format.js";

const lastDays = (count) => (today) => ({ from: addDays(today, 1 - count), to: today });

const defaultPreset = "30d";
const presets = new Map([
  ["today", { label: "Today", span: lastDays(1) }],
  ["7d", { label: "7 days", span: lastDays(7) }],
  ["30d", { label: "30 days", span: lastDays(30) }],
  ["month", { label: "This month", span: (today) => ({ from: monthStart(today), to: today }) }],
  ["last-month", { label: "Last month", span: monthBefore }],
]);

// currentRoute gives a range, which is a preset's name, or else from and to.
export function currentRoute() {
  const { user, range, from, to } = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  if (from && to) return { user, from, to };
  return { user, range: presets.has(range) ? range : defaultPreset };
}

export const spanOf = ({ range, from, to }, today) => (range ? presets.get(range).span(today) : { from, to });

const linkTo = (route) => `#${new URLSearchParams(Object.entries(route).filter(([, value]) => value))}`;

// userLink keeps the range. With no user, it leads to the overview.
export const userLink = (user) => linkTo({ ...currentRoute(), user });

// follow loads a link anew even when it is the current one.
export function follow(link) {
  if (link === location.hash) dispatchEvent(new HashChangeEvent("hashchange"));
  else location.hash = link;
}

const followRange = (range) => follow(linkTo({ user: currentRoute().user, ...range }));

// markRange presses a preset's button, or with no preset opens the custom range.
export function markRange(preset = "") {
  for (const button of byId("presets").children) button.setAttribute("aria-pressed", button.value === preset);
  byId("custom-range").hidden = preset !== "";
}

export function fillCustomRange({ from, to }) {
  byId("from").value = from;
  byId("to").value = to;
}

export function setUpRangePicker() {
  const addButton = (value, label, press) => {
    const button = html("button", { value }, label);
    button.addEventListener("click", press);
    byId("presets").append(button);
  };
  for (const [range, { label }] of presets) addButton(range, label, () => followRange({ range }));
  addButton("", "Custom", () => {
    markRange();
    byId("from").focus();
  });
  onSubmit(byId("custom-range"), () => followRange({ from: byId("from").value, to: byId("to").value }));
}
