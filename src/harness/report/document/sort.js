// A click on a heading sorts by its column: numbers from the largest, names from A. Another reverses that.
const names = new Intl.Collator("en", { numeric: true });

for (const heading of document.querySelectorAll("th")) {
  heading.addEventListener("click", () => {
    const body = heading.closest("table").tBodies[0];
    const isNumeric = heading.classList.contains("n");
    const before = heading.getAttribute("aria-sort");
    const sign = (before ? before === "ascending" : isNumeric) ? -1 : 1;
    for (const other of heading.parentNode.cells) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");

    const rows = Array.from(body.rows, (row) => {
      const cell = row.cells[heading.cellIndex];
      return { row, number: Number(cell.dataset.value), text: cell.textContent };
    });
    // Cells with no number stay last either way.
    const byNumber = (x, y) => isNaN(x.number) - isNaN(y.number) || sign * (x.number - y.number) || 0;
    rows.sort(isNumeric ? byNumber : (x, y) => sign * names.compare(x.text, y.text));
    body.replaceChildren();
    for (const { row } of rows) body.append(row);
  });
}
