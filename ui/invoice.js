// Reading an invoice run. The page sums the very file that is saved, so the two cannot differ.

export const mostRowsKept = 1000;

const amountColumns = ["quantity", "included", "credited", "overage"];

// No cell of an export holds a line break.
const cellsOf = (line) =>
  Array.from(`${line},`.matchAll(/(?:"((?:[^"]|"")*)"|([^,]*)),/g), ([, quoted, plain]) => plain ?? quoted.replaceAll('""', '"'));

// An export puts an apostrophe before text that a spreadsheet would run, and before a user id's own.
const undefused = (row) => ({
  ...row,
  user_id: row.user_id.replace(/(^|;)'/g, "$1"),
  endpoint: row.endpoint?.replace(/(^|;)'(?=[\s"]*[=+\-@＝＋－＠])/g, "$1"),
});

// Rows with overage are the ones to check before billing, so they are kept first.
const firstRows = ({ over, within, ...group }) => ({ ...group, rows: [...over, ...within].slice(0, mostRowsKept) });

// readInvoiceRun gives the sums of each meter, and a count, the last day and the first rows of each kind:
// those whose cycle is still running, those that only wait to be closed, and those that are final.
export async function readInvoiceRun({ content, closedThrough }, today) {
  const [head, ...lines] = (await content.text()).split("\n").filter(Boolean);
  const names = cellsOf(head);
  const amounts = amountColumns.filter((name) => names.includes(name));
  const [running, unclosed, final] = Array.from({ length: 3 }, () => ({ count: 0, lastDay: "", over: [], within: [] }));
  const sums = new Map();
  for (const line of lines) {
    const row = { meter: "units", ...Object.fromEntries(cellsOf(line).map((cell, index) => [names[index], cell])) };
    const sum = sums.get(row.meter) ?? { meter: row.meter };
    sums.set(row.meter, sum);
    for (const name of amounts) sum[name] = (sum[name] ?? 0n) + BigInt(row[name]);
    // The oldest kind of file has no final column, and leaves it to X-Closed-Through.
    const isFinal = row.final ? row.final === "true" : row.to <= (closedThrough ?? "");
    const open = row.to < today ? unclosed : running;
    const group = isFinal ? final : open;
    const kept = row.overage > 0 ? group.over : group.within;
    if (kept.length < mostRowsKept) kept.push(undefused(row));
    if (row.to > group.lastDay) group.lastDay = row.to;
    group.count++;
  }
  return {
    closedThrough,
    amounts,
    sums: [...sums.values()],
    running: firstRows(running),
    unclosed: firstRows(unclosed),
    final: firstRows(final),
    notFinal: running.count + unclosed.count,
  };
}
