"use strict";
const byId = (id) => document.getElementById(id);
const DATA = JSON.parse(byId("data").textContent);

const AXIS = {
  automargin: true,
  zeroline: false,
  gridcolor: "#e9edf3",
  linecolor: "#c4cddb",
  ticklabelstandoff: 4,
  title: { standoff: 8, font: { size: 12 } },
};
const THEME = {
  font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: "#465368" },
  margin: { l: 8, r: 12, t: 12, b: 8 },
  legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "normal" },
  hoverlabel: { bgcolor: "#fff", bordercolor: "#c4cddb", font: { color: "#1c2533" }, align: "left", namelength: -1 },
  xaxis: AXIS,
  yaxis: AXIS,
};
// The buttons are listed, so that no release of Plotly can add one that goes online.
const CONFIG = {
  responsive: true,
  displaylogo: false,
  showTips: false,
  modeBarButtons: [["zoom2d", "pan2d", "resetScale2d", "toImage"]],
};

function draw(plot, figure) {
  const { data, layout } = structuredClone(figure); // Plotly writes the user's zoom into these
  return Plotly.newPlot(plot, data, { ...layout, template: { layout: THEME } }, CONFIG);
}

// A plot with `data-choice` shows the figure that the select of that id has chosen.
const firstDrawings = [...document.querySelectorAll(".plot")]
  .filter((plot) => plot.id in DATA.figures)
  .map((plot) => {
    const choice = byId(plot.dataset.choice);
    const redraw = () => draw(plot, DATA.figures[plot.id][choice?.selectedIndex ?? 0]);
    choice?.addEventListener("change", redraw);
    return redraw();
  });
