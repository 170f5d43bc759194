// On a phone each row of a table becomes a block, so each cell needs its column's heading.
for (const table of document.querySelectorAll("main table:has(> thead)")) {
  const headings = [...table.tHead.rows[0].cells].map((cell) => cell.textContent);
  for (const row of [...table.tBodies].flatMap((body) => [...body.rows])) {
    for (const cell of row.cells) cell.dataset.label = headings[cell.cellIndex] ?? "";
  }
}
