// The chosen op, type or layer: its steps, their tensors, and its cycles across the tiles.
const MOST_OP_STEPS = 200;
const tensorPlaces = new Map(DATA.tensors.map(({ name }, place) => [name, place]));
let workRuns; // each distinct step's cycles on each tile, as `packed_runs` has them

function tensorLinks(names) {
  const list = document.createElement("span");
  for (const name of names) {
    if (list.hasChildNodes()) list.append(", ");
    list.append(tensorPlaces.has(name) ? link(name, "#tensors-section", () => goToTensor(tensorPlaces.get(name))) : name);
  }
  return list;
}

function drawWork(steps, title) {
  const figure = structuredClone(DATA.figures.work[0]);
  const sums = Object.fromEntries(figure.data.map(({ meta }) => [meta, new Float64Array(CHIPS * TILES)]));
  for (const { kind, row, times, chip } of steps.map((step) => DATA.work[step])) {
    const sum = sums[kind === "compute" ? "compute" : "copy"];
    for (let tile = 0; tile < TILES; tile++) sum[chip * TILES + tile] += times * inRuns(workRuns, row, tile);
  }
  for (const trace of figure.data) trace.y = [sums[trace.meta][0], ...sums[trace.meta], sums[trace.meta].at(-1)];
  const totals = sums.compute.map((cycles, tile) => cycles + sums.copy[tile]);
  const most = totals.reduce((a, b) => Math.max(a, b));
  const mean = Math.round(totals.reduce((a, b) => a + b) / totals.length);
  byId("work-title").textContent = title;
  byId("work-note").textContent = `The busiest tile works for ${grouped(most)} cycles, and the mean is ${grouped(mean)}.`;
  return draw("work", figure);
}

function showOp({ name, steps }) {
  const costliest = steps.toSorted((a, b) => DATA.work[b].cycles - DATA.work[a].cycles).slice(0, MOST_OP_STEPS);
  const cut = steps.length > MOST_OP_STEPS ? `: the ${MOST_OP_STEPS} costliest of ${grouped(steps.length)} steps` : "";
  byId("op-title").replaceChildren(link(name, "#op-section", () => drawWork(steps, "All its steps")), cut);
  const table = byId("op-steps");
  table.replaceChildren();
  for (const step of costliest.sort((a, b) => a - b)) {
    const { kind, cycles, tensors, bytes } = DATA.work[step];
    const number = link(`${step}`, "#op-section", () => drawWork([step], `Step ${step}: ${DATA.steps[step]}`));
    addRow(table, [number, kind, grouped(cycles), tensorLinks(tensors), bytes ? grouped(bytes) : ""]);
  }
  return drawWork(steps, "All its steps");
}

async function startOp() {
  workRuns = await unpackRuns(DATA.workRuns);
  const [costliest] = DATA.totals[1];
  if (costliest) await showOp(costliest);
}

firstDrawings.push(startOp());
