// Every member of a pool, also those with no usage.

import { counted } from "./format.js";
import { pagedTable } from "./table.js";
import { stateBadge } from "./verdict.js";
import { card, linkToUser, note } from "./widgets.js";

const columns = [
  { title: "Member", cell: (quota) => linkToUser(quota.user_id) },
  { title: "Own plan", kind: "muted", cell: (quota) => quota.plan ?? "–" },
  { title: "Access", cell: (quota) => (quota.suspended ? stateBadge("suspended") : "Active") },
];

export async function membersCard({ user_id: parent, members }) {
  if (!members) return null;
  const list = await pagedTable("Members", columns, { path: "quotas", query: { parent }, list: "quotas", none: "No members." });
  return card("Members", note(`${counted(members, "member")}. A user joins or leaves in their own quota.`), list);
}
