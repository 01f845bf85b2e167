// The memory chart, the chosen tile, and what is live on it.
const MOST_LIVE_ROWS = 200;
const { tiles: TILES, chips: CHIPS, limit: LIMIT } = DATA;
const STEPS = DATA.steps.length;
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const within = (number, count) => Math.min(Math.max(Math.round(number), 0), count - 1);
const marker = (x) => ({ type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1, line: { width: 1.5, dash: "dot" } });

let runs; // the variables' bytes on each tile, as `packed_runs` has them
const FULLEST = { chip: Math.floor(DATA.fullest / TILES), tile: DATA.fullest % TILES };
let { chip, tile } = FULLEST;
let shown; // the variables and the peak step of the chosen tile, or of all tiles of its chip
const memory = () => DATA.figures.memory[chip];
const ofChip = (chip) => (CHIPS > 1 ? ` of chip ${chip}` : "");
const tileName = () => `Tile ${tile}${ofChip(chip)}`;

function addSwatch(cell, colour) {
  const swatch = Object.assign(document.createElement("i"), { className: "swatch" });
  swatch.style.background = colour;
  cell.prepend(swatch);
}

// A click anywhere in the chart counts, not only one on its data. A double click resets the zoom.
function onClick(id, count, choose) {
  const plot = byId(id);
  let pressed, waiting;
  plot.addEventListener("pointerdown", (event) => (pressed = event.target.matches(".nsewdrag") ? event : null));
  document.addEventListener("pointerup", ({ clientX, clientY }) => {
    const isClick = pressed && Math.hypot(clientX - pressed.clientX, clientY - pressed.clientY) < 4;
    pressed = null;
    if (!isClick) return;
    if (waiting) {
      waiting = clearTimeout(waiting);
      return;
    }
    const { left, width } = plot.querySelector(".nsewdrag").getBoundingClientRect();
    const [from, to] = plot.layout.xaxis.range;
    const chosen = within(from + ((to - from) * (clientX - left)) / width, count);
    waiting = setTimeout(() => {
      waiting = null;
      choose(chosen);
    }, CONFIG.doubleClickDelay);
  });
}

function drawMemory() {
  const layout = { ...memory().layout, ...(byId("zoom")?.checked ? DATA.zoomed : {}) };
  return draw("memory", { data: memory().data, layout: { ...layout, shapes: [marker(tile), ...layout.shapes] } });
}

function describeTile() {
  const parts = memory().data.map(({ name, fillcolor, y }) => ({ name, fillcolor, bytes: y[tile + 1] }));
  const total = sum(parts.map(({ bytes }) => bytes));
  const over = total > LIMIT ? `, ${grouped(total - LIMIT)} B over the limit` : "";
  byId("tile-title").textContent = `${tileName()}: ${grouped(total)} B${over}`;
  byId("tile-title").classList.toggle("bad", total > LIMIT);
  byId("tile-note").textContent = `Its peak is at step ${shown.peak}: ${DATA.steps[shown.peak]}`;
  byId("tile-parts").replaceChildren();
  for (const { name, fillcolor, bytes } of parts.reverse()) {
    addSwatch(addRow(byId("tile-parts"), [name, grouped(bytes)]).cells[0], fillcolor);
  }
}

function chooseTile(number) {
  tile = number;
  if (byId("tile").valueAsNumber !== tile) byId("tile").value = tile;
  byId("scope").options[1].textContent = `All tiles${ofChip(chip)}`;
  byId("scope").options[0].textContent = `${tileName()}${tile === DATA.fullestOfChip[chip] ? ", the fullest" : ""}`;
  byId("scope").selectedIndex = 0;
  const drawings = [drawLiveness(), Plotly.relayout("memory", { "shapes[0].x0": tile, "shapes[0].x1": tile })];
  describeTile();
  return Promise.all(drawings);
}

function chooseChip(number, itsTile = DATA.fullestOfChip[number]) {
  chip = number;
  if (CHIPS > 1) byId("chip").selectedIndex = chip;
  return Promise.all([drawMemory(), chooseTile(itsTile)]);
}

function drawLiveness() {
  const onAll = byId("scope").selectedIndex === 1;
  const own = DATA.variables.filter((each) => each.chip === chip);
  const variables = own.map((each) => ({ ...each, bytes: onAll ? each.total : inRuns(runs, each.row, tile) }));
  const code = memory().data.filter(({ meta }) => DATA.codeParts.includes(meta));
  const codeBytes = sum(code.map(({ y }) => (onAll ? sum(y.slice(1, -1)) : y[tile + 1])));
  const figure = structuredClone(DATA.figures.liveness[0]);
  const totals = Array(STEPS).fill(0);
  for (const trace of figure.data) {
    const changes = Array(STEPS + 1).fill(0);
    for (const { steps, bytes } of variables.filter(({ kind }) => kind === trace.meta)) {
      changes[steps[0]] += bytes;
      changes[steps[1] + 1] -= bytes;
    }
    let live = trace.meta === "code_and_stack" ? codeBytes : 0;
    const sizes = changes.slice(0, STEPS).map((change) => (live += change));
    sizes.forEach((size, step) => (totals[step] += size));
    trace.y = [sizes[0], ...sizes, sizes.at(-1)];
  }
  const isHigher = (step, best) => totals[step] > totals[best] && DATA.stepChips[step].includes(chip);
  const peak = totals.reduce((best, _, step) => (isHigher(step, best) ? step : best), 0);
  figure.layout.yaxis.range = [0, DATA.headroom * Math.max(totals[peak], 1)];
  if ((onAll ? TILES : 1) * LIMIT < figure.layout.yaxis.range[1]) Object.assign(figure.layout, DATA.limitMarks[Number(onAll)]);
  figure.layout.shapes = [marker(peak), ...(figure.layout.shapes ?? [])];
  shown = { variables, peak };
  listLive(peak);
  return draw("liveness", figure);
}

function listLive(step) {
  const live = shown.variables
    .filter(({ steps, bytes }) => steps[0] <= step && step <= steps[1] && bytes)
    .sort((a, b) => b.bytes - a.bytes);
  const total = (variables) => grouped(sum(variables.map(({ bytes }) => bytes)));
  const where = step === shown.peak ? `the peak, step ${step}` : `step ${step}`;
  byId("step").value = step;
  byId("live-title").textContent = `Live at ${where}: ${total(live)} B of variables`;
  byId("live-note").textContent = DATA.steps[step];
  const table = byId("live");
  table.replaceChildren();
  for (const { name, kind, steps, bytes } of live.slice(0, MOST_LIVE_ROWS)) {
    const row = addRow(table, [name, grouped(bytes), DATA.kinds[kind].label, steps.join("–")]);
    addSwatch(row.cells[2], DATA.kinds[kind].colour);
  }
  const rest = live.slice(MOST_LIVE_ROWS);
  if (rest.length) addRow(table, [`${grouped(rest.length)} more`, total(rest), "", ""]);
}

function showStep(step) {
  listLive(step);
  Plotly.relayout("liveness", { "shapes[0].x0": step, "shapes[0].x1": step });
}

async function startMemory() {
  runs = await unpackRuns(DATA.runs);
  await chooseChip(chip, tile);
  byId("zoom")?.addEventListener("change", drawMemory);
  byId("tile").addEventListener("input", ({ target }) => target.validity.valid && chooseTile(target.valueAsNumber));
  byId("chip")?.addEventListener("change", ({ target }) => chooseChip(target.selectedIndex));
  for (const name of document.querySelectorAll("[data-chip]")) {
    name.addEventListener("click", () => chooseChip(Number(name.dataset.chip)));
  }
  byId("tile").addEventListener("change", ({ target }) => target.reportValidity());
  byId("fullest").addEventListener("click", () => chooseChip(FULLEST.chip, FULLEST.tile));
  onClick("memory", TILES, chooseTile);
  byId("scope").addEventListener("change", drawLiveness);
  byId("step").addEventListener("input", ({ target }) => showStep(target.valueAsNumber));
  byId("peak").addEventListener("click", () => showStep(shown.peak));
  onClick("liveness", STEPS, showStep);
}

firstDrawings.push(startMemory());
