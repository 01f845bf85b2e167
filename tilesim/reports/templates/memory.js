// The controls of the memory and liveness charts. Names reach the page only as text nodes.
const MOST_LIVE_ROWS = 200;
const grouped = (number) => number.toLocaleString("en-US");

byId("zoom")?.addEventListener("change", ({ target }) => {
  const figure = structuredClone(DATA.figures.memory[0]);
  if (target.checked) figure.layout.yaxis.range = [0, DATA.memoryTop];
  draw("memory", figure);
});

function addRow(table, cells) {
  const row = table.insertRow();
  cells.forEach((text) => row.insertCell().append(text));
  [...row.cells].slice(2).forEach((cell) => cell.classList.add("number"));
  return row;
}

function listVariables(variables, scope) {
  const table = byId("live");
  table.replaceChildren();
  for (const { name, kind, steps, bytes } of variables.slice(0, MOST_LIVE_ROWS)) {
    const row = addRow(table, [name, DATA.kinds[kind].label, steps.join("–"), grouped(bytes[scope])]);
    const swatch = Object.assign(document.createElement("i"), { className: "swatch" });
    swatch.style.background = DATA.kinds[kind].colour;
    row.cells[1].style.whiteSpace = "nowrap";
    row.cells[1].prepend(swatch);
  }
  const rest = variables.slice(MOST_LIVE_ROWS);
  if (rest.length) addRow(table, [`${grouped(rest.length)} more`, "", "", totalBytes(rest, scope)]);
}

function totalBytes(variables, scope) {
  return grouped(variables.reduce((sum, { bytes }) => sum + bytes[scope], 0));
}

function showStep(step) {
  const scope = byId("scope").selectedIndex;
  const live = DATA.variables
    .filter(({ steps, bytes }) => steps[0] <= step && step <= steps[1] && bytes[scope])
    .sort((a, b) => b.bytes[scope] - a.bytes[scope]);
  const where = step === DATA.peaks[scope] ? `the peak, step ${step}` : `step ${step}`;
  byId("step").value = step;
  byId("live-title").textContent = `Live at ${where}: ${totalBytes(live, scope)} B of variables`;
  byId("live-note").textContent = DATA.steps[step];
  listVariables(live, scope);
  const line = { color: "#1c2533", width: 1, dash: "dot" };
  const marker = { type: "line", x0: step, x1: step, yref: "paper", y0: 0, y1: 1, line };
  return Plotly.relayout("liveness", { shapes: [...DATA.figures.liveness[scope].layout.shapes, marker] });
}

const showPeak = () => showStep(DATA.peaks[byId("scope").selectedIndex]);

// Drawing a plot anew drops its listeners, so this runs for each scope.
function startLiveness() {
  byId("liveness").on("plotly_click", ({ points }) =>
    showStep(Math.min(Math.max(points[0].x, 0), DATA.steps.length - 1)),
  );
  return showPeak();
}

byId("scope").addEventListener("change", startLiveness);
byId("step").addEventListener("input", ({ target }) => showStep(target.valueAsNumber));
byId("peak").addEventListener("click", showPeak);
firstDrawings.push(startLiveness());
