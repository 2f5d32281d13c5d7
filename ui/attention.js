// The users whom the server refuses now, or soon will, worst first.

import { countdown } from "./clock.js";
import { html } from "./dom.js";
import { formatNumber } from "./format.js";
import { bar, percentTaken } from "./gauge.js";
import { linkWith } from "./route.js";
import { causeOf, reasonOf, stateBadge, stateLabels } from "./verdict.js";
import { card, chips, folded, linkToUser, muted, note } from "./widgets.js";

const few = 6;
const refusing = ["refused", "suspended", "full"];

export const waitOf = ({ limit, retry_after: wait = limit?.retry_after }) => wait;

function entry(listed) {
  const { user_id: user, state, reason, limit } = listed;
  const wait = waitOf(listed);
  const gauge = state !== "suspended" && limit;
  return html("li", { class: state },
    linkToUser(user),
    stateBadge(state),
    html("p", { class: "cause" },
      gauge ? causeOf(gauge) : reasonOf(reason ?? state), ". ",
      refusing.includes(state) && html("span", { class: "muted" }, wait ? ["Clears ", countdown(wait), "."] : "Waiting will not help.")),
    gauge && html("div", { class: "share" }, bar(gauge), percentTaken(gauge)));
}

export function attentionCard({ attention, attention_users: byState }, chosen = "") {
  const title = "Needs attention";
  const everyone = Object.values(byState).reduce((sum, count) => sum + count, 0);
  if (everyone === 0) return card(title, null, muted("No one is refused, in overage or near a limit."));
  const counts = { "": everyone, ...byState };
  const filters = Object.entries({ "": "All", ...stateLabels })
    .map(([state, text]) => ({ id: `state-${state}`, href: linkWith({ state }), isCurrent: state === chosen, text, count: counts[state] }))
    .filter(({ count, isCurrent }) => count > 0 || isCurrent);
  const list = html("ul", { class: "attention" });
  return card(title, chips("States", filters), list, folded(list, attention, entry, few),
    attention.length < counts[chosen] && note(`These are the worst ${attention.length} of ${formatNumber(counts[chosen])}.`));
}
