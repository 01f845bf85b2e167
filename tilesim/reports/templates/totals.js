// The table of all ops and layers.
const MOST_TOTAL_ROWS = 500;
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const order = { key: "cycles", sign: -1 };

function listTotals() {
  const isWanted = ({ name }) => matches(byId("op-search"), name);
  const chosen = DATA.totals[byId("grouping").selectedIndex];
  const all = chosen.some(isWanted) ? chosen : DATA.totals.flat(); // a search must not miss the other lists
  const compare = (a, b) => (typeof a === "string" ? a.localeCompare(b, "en", { numeric: true }) : a - b);
  const found = all.filter(isWanted).sort((a, b) => order.sign * compare(a[order.key], b[order.key]));
  const table = byId("totals");
  table.replaceChildren();
  for (const total of found.slice(0, MOST_TOTAL_ROWS)) {
    const { name, ops, cycles, share, copy_cycles, copy_share, peak_use, exchange_bytes, run_share } = total;
    const opens = link(name, "#op-section", () => showOp(total));
    const use = peak_use ? percent(peak_use) : "";
    const ofRun = run_share === undefined ? [] : [percent(run_share)];
    addRow(table, [opens, grouped(ops), grouped(cycles), percent(share), ...ofRun, grouped(copy_cycles), percent(copy_share), use, grouped(exchange_bytes)]);
  }
  const cut = found.length > MOST_TOTAL_ROWS ? `; the first ${MOST_TOTAL_ROWS} are listed` : "";
  byId("op-count").textContent = `${grouped(found.length)} of ${grouped(all.length)}${cut}`;
  for (const heading of document.querySelectorAll("[data-sort]")) {
    const direction = order.sign > 0 ? "ascending" : "descending";
    heading.setAttribute("aria-sort", heading.dataset.sort === order.key ? direction : "none");
  }
}

for (const heading of document.querySelectorAll("[data-sort]")) {
  heading.addEventListener("click", () => {
    const key = heading.dataset.sort;
    const firstSign = key === "name" ? 1 : -1;
    Object.assign(order, { key, sign: key === order.key ? -order.sign : firstSign });
    listTotals();
  });
}
byId("grouping").addEventListener("change", listTotals);
byId("op-search").addEventListener("input", listTotals);
listTotals();
