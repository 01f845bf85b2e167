"use strict";
const byId = (id) => document.getElementById(id);
const DATA = JSON.parse(byId("data").textContent);
const grouped = (number) => number.toLocaleString("en-US");

// Plotly's template, in the colours of the page's theme.
function template() {
  const style = getComputedStyle(document.body);
  const colour = (name) => style.getPropertyValue(`--${name}`);
  const axis = {
    automargin: true,
    zeroline: false,
    gridcolor: colour("line"),
    linecolor: colour("edge"),
    ticklabelstandoff: 4,
    title: { standoff: 8, font: { size: 12 } },
  };
  const layout = {
    font: { family: style.fontFamily, size: 12, color: colour("muted") },
    paper_bgcolor: colour("panel"),
    plot_bgcolor: colour("panel"),
    margin: { l: 8, r: 12, t: 12, b: 8 },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "normal" },
    hoverlabel: { bgcolor: colour("panel"), bordercolor: colour("edge"), font: { color: colour("ink") }, align: "left", namelength: -1 },
    shapedefaults: { line: { color: colour("ink") } },
    xaxis: axis,
    yaxis: axis,
  };
  return { layout };
}
// The buttons are listed, so that no release of Plotly can add one that goes online.
const CONFIG = {
  responsive: true,
  displaylogo: false,
  showTips: false,
  doubleClickDelay: 300,
  modeBarButtons: [["zoom2d", "pan2d", "resetScale2d", "toImage"]],
};

// On a touch screen a swipe must scroll, and the buttons would always show, over the labels.
const IS_TOUCH = matchMedia("(pointer: coarse)").matches;
const dragmode = () => (IS_TOUCH && byId("zooming").ariaPressed !== "true" ? false : "zoom");
const allPlots = () => document.querySelectorAll(".js-plotly-plot");

function draw(plot, figure) {
  const { data, layout } = structuredClone(figure); // Plotly writes the user's zoom into these
  const config = IS_TOUCH ? { ...CONFIG, displayModeBar: false } : CONFIG;
  return Plotly.newPlot(plot, data, { ...layout, dragmode: dragmode(), template: template() }, config);
}

byId("zooming").hidden = !IS_TOUCH;
byId("zooming").addEventListener("click", ({ target }) => {
  target.ariaPressed = target.ariaPressed !== "true";
  for (const plot of allPlots()) Plotly.relayout(plot, { dragmode: dragmode() });
});

byId("theme").addEventListener("click", () => {
  document.documentElement.classList.toggle("dark");
  for (const plot of allPlots()) Plotly.relayout(plot, { template: template() });
});

async function unpack(text) {
  const packed = Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
  const numbers = new Float64Array(await new Response(stream).arrayBuffer());
  for (let i = 1; i < numbers.length; i++) numbers[i] += numbers[i - 1];
  return numbers;
}

const unpackRuns = async ({ starts, values }) => ({ starts: await unpack(starts), values: await unpack(values) });

// One tile's number in a row of `packed_runs`.
function inRuns({ starts, values }, row, tile) {
  let [low, high] = [0, starts.length];
  while (high - low > 1) {
    const middle = (low + high) >> 1;
    if (starts[middle] <= row * DATA.tiles + tile) low = middle;
    else high = middle;
  }
  return values[low];
}

function link(text, href, onclick) {
  return Object.assign(document.createElement("a"), { textContent: text, href, onclick: () => void onclick() });
}

// Names reach the page only as text nodes. Each cell takes the class of its column's heading.
function addRow(body, cells) {
  const row = body.insertRow();
  const headings = body.parentElement.tHead.rows[0].cells;
  cells.forEach((text, column) => Object.assign(row.insertCell(), { className: headings[column].className }).append(text));
  return row;
}

// Whether the text has every word that is typed in the input.
function matches(input, text) {
  return input.value.toLowerCase().split(/\s+/).every((word) => text.toLowerCase().includes(word));
}

// A select has little room, so its choice is also spelled out in full.
for (const line of document.querySelectorAll("[data-shows]")) {
  const choice = byId(line.dataset.shows);
  const show = () => (line.textContent = choice.selectedOptions[0].title);
  choice.addEventListener("change", show);
  show();
}

// A part with `data-under` belongs to one choice of the select of that id.
for (const part of document.querySelectorAll("[data-under]")) {
  const choice = byId(part.dataset.under);
  const show = () => (part.hidden = `${choice.selectedIndex}` !== part.dataset.place);
  choice.addEventListener("change", show);
  show();
}

// A plot with `data-choice` shows the figure that the select of that id has chosen.
const firstDrawings = [...document.querySelectorAll(".plot[data-choice]")].map((plot) => {
  const choice = byId(plot.dataset.choice);
  const redraw = () => draw(plot, DATA.figures[plot.id][choice?.selectedIndex ?? 0]);
  choice?.addEventListener("change", redraw);
  return redraw();
});
