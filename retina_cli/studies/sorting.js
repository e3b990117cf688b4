// A click on a heading sorts its table by that column, and another click reverses the order.
const texts = new Intl.Collator("en", {numeric: true});
for (const heading of document.querySelectorAll(".sortable th")) {
  heading.addEventListener("click", () => {
    const body = heading.closest("table").tBodies[0];
    const sign = heading.ariaSort === "ascending" ? -1 : 1;
    for (const other of heading.parentNode.cells) other.ariaSort = null;
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    const rows = [...body.rows].map(row => {
      const cell = row.cells[heading.cellIndex];
      return {row, text: cell.textContent, number: Number(cell.dataset.number)};
    });
    const order = (a, b) =>
      Number.isNaN(a.number) ? texts.compare(a.text, b.text) : a.number - b.number;
    // Missing values come last, whichever the direction.
    rows.sort((a, b) => (a.text && b.text ? sign * order(a, b) : !a.text - !b.text));
    body.replaceChildren();
    body.append(...rows.map(each => each.row));
  });
}
