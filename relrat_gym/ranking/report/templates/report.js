// Adds searching and sorting to the report's tables. The page is complete without this script.

const compareText = new Intl.Collator(undefined, { numeric: true }).compare;
const compareNumbers = (first, second) => first - second;

/** Show the form `searchBox`, and hide the table rows that do not contain its query. */
function enableSearch(searchBox) {
  const rows = [...document.querySelectorAll("tbody tr")];
  searchBox.hidden = false;
  searchBox.addEventListener("input", (event) => {
    const query = event.target.value.trim().toLowerCase();
    for (const row of rows) {
      row.hidden = !row.textContent.toLowerCase().includes(query);
    }
    const matchCount = rows.filter((row) => !row.hidden).length;
    searchBox.querySelector("output").value = query ? `${matchCount} found` : "";
  });
}

/** Sort the table of `headerCell` by that column: ascending, or descending if it is ascending already. */
function sortByColumn(headerCell) {
  const isAscending = headerCell.ariaSort !== "ascending";
  const isTextColumn = headerCell.cellIndex === 0 || headerCell.matches(".text-column");
  const compareKeys = isTextColumn ? compareText : compareNumbers;
  const tableBody = headerCell.closest("table").tBodies[0];

  const entries = [...tableBody.rows].map((row) => {
    const text = row.cells[headerCell.cellIndex].textContent;
    return { row, key: isTextColumn ? text : parseFloat(text.replaceAll(",", "")) };
  });
  entries.sort((first, second) => (isAscending ? 1 : -1) * compareKeys(first.key, second.key));

  for (const cell of headerCell.parentNode.cells) {
    cell.ariaSort = null;
  }
  headerCell.ariaSort = isAscending ? "ascending" : "descending";
  tableBody.replaceChildren();
  for (const { row } of entries) {
    tableBody.append(row);
  }
}

/** Wrap the content of `headerCell` in a button that sorts by its column. */
function addSortButton(headerCell) {
  const button = document.createElement("button");
  button.append(...headerCell.childNodes);
  button.addEventListener("click", () => sortByColumn(headerCell));
  headerCell.append(button);
}

enableSearch(document.getElementById("search"));
document.querySelectorAll("thead th").forEach(addSortButton);
