// Meters: the things that an event can count besides units.

import { segment, write } from "./api.js";
import { field, input, openDialog, pair, valueOf } from "./dialog.js";
import { actionColumn, table } from "./table.js";
import { badge, button, card, code, rowButton } from "./widgets.js";

// editMeter with no meter declares a new one.
const editMeter = (meter) => openDialog({
  title: meter ? `Meter ${meter.name}` : "New meter",
  intro: ["Events count a meter by its name in ", code("quantities"), ", and plans and quotas can limit it."],
  content: pair(
    !meter && field("Name", input("meter", { required: true, placeholder: "input" }), "Lower-case letters, digits and _."),
    field("Unit to show", input("unit", { value: meter?.unit ?? "", placeholder: "Optional, such as tokens" }))),
  action: "Save",
  async submit() {
    const name = meter?.name ?? valueOf("meter");
    await write("PUT", `meters/${segment(name)}`, { unit: valueOf("unit") ?? undefined });
    return `Meter ${name} saved`;
  },
});

const deleteMeter = ({ name }) => openDialog({
  title: `Delete the meter ${name}?`,
  intro: "A meter can be deleted only while nothing names it. Calls that send it are then refused.",
  action: "Delete meter",
  danger: true,
  async submit() {
    await write("DELETE", `meters/${segment(name)}`);
    return `Meter ${name} deleted`;
  },
});

const columns = [
  { title: "Meter", kind: "name", cell: ({ name }) => name },
  { title: "Unit", kind: "muted", cell: ({ unit }) => unit || "–" },
  actionColumn((meter) => (meter.built_in ? badge("Built in") : [
    rowButton("Edit", meter.name, () => editMeter(meter)),
    rowButton("Delete", meter.name, () => deleteMeter(meter)),
  ])),
];

export const metersCard = (meters) =>
  card("Meters", button("New meter…", { id: "new-meter" }, () => editMeter()), table("Meters", columns, meters, Infinity));
