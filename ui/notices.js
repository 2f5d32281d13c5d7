// What any part of the page has to tell the frame around it.

import { byId } from "./dom.js";

const patienceMs = 3000;
const notices = new EventTarget();
const slowCalls = new Set();

const notify = (type, detail) => notices.dispatchEvent(new CustomEvent(type, { detail }));
export const onNotice = (type, listen) => notices.addEventListener(type, ({ detail }) => listen(detail));

// reportChange says that the server's data may differ from what is shown, with either what was done or a problem.
export const reportChange = (outcome = {}) => notify("change", outcome);
export const reportProblem = (problem) => notify("problem", problem);

// sayIfSlow shows a line for as long as any call is overdue.
export function sayIfSlow(call) {
  const timer = setTimeout(() => {
    slowCalls.add(call);
    byId("waiting").togglePopover(true);
  }, patienceMs);
  return call.finally(() => {
    clearTimeout(timer);
    slowCalls.delete(call);
    byId("waiting").togglePopover(slowCalls.size > 0);
  });
}
