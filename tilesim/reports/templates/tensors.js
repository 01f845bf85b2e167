// The picture of the chosen tensor, coloured by tile.
const NO_TILE = -1;
const MOST_TILES_TOLD_APART = 64; // beyond this, contrasting neighbours look like noise

// Every combination of the axes' indices, in C order.
const combinations = (axes) =>
  axes.reduce((found, indices) => found.flatMap((head) => indices.map((i) => [...head, i])), [[]]);

function indexAxis(places, label) {
  const stride = Math.ceil(places.length / 6);
  const tickvals = [...places.keys()].filter((at) => places.length > 1 && at % stride === 0);
  return { tickvals, ticktext: tickvals.map((at) => label(places[at])), showgrid: false };
}

function colouring(byNumber) {
  const { hues, turn } = DATA.palette;
  if (byNumber) {
    const colorbar = { thickness: 12, outlinewidth: 0, title: { text: "Tile" } };
    return [(tile) => tile, { colorscale: "Viridis", zmin: 0, zmax: Math.max(DATA.tiles - 1, 1), colorbar }];
  }
  const colorscale = [...hues, hues[0]].map((hue, at) => [at / hues.length, hue]);
  return [(tile) => (tile * turn) % 1, { colorscale, zmin: 0, zmax: 1, showscale: false }];
}

function pictureFigure(picture, tiles, chip) {
  const [rows, columns] = [combinations(picture.down), combinations(picture.across)];
  const [shade, scale] = colouring(byId("colouring").selectedIndex === 1);
  const cells = (value) =>
    rows.map((row, y) =>
      columns.map((column, x) => {
        const tile = tiles[y * columns.length + x];
        return tile === NO_TILE ? null : value(tile, [...row, ...column]);
      }),
    );
  const heat = {
    type: "heatmap",
    z: cells(shade),
    text: cells((tile, index) => `[${index.join(", ")}] is on tile ${tile}${ofChip(chip)}`),
    hoverinfo: "text",
    hoverongaps: false,
    ...scale,
  };
  const open = (axes) => axes.map(() => ":");
  const layout = {
    xaxis: indexAxis(columns, (index) => `[${[...open(picture.down), ...index].join(", ")}]`),
    yaxis: indexAxis(rows, (index) => `[${[...index, ...open(picture.across)].join(", ")}]`),
  };
  layout.yaxis.autorange = "reversed";
  return { data: tiles.length ? [heat] : [], layout };
}

async function showTensor() {
  const chosen = byId("tensor").value;
  byId("picture").hidden = byId("explanation").hidden = !chosen;
  if (!chosen) {
    byId("tensor-title").textContent = "No tensor has all these words in its name.";
    byId("caption").textContent = byId("explanation").textContent = "";
    return;
  }
  const tensor = DATA.tensors[chosen];
  const picture = DATA.pictures[tensor.picture];
  const tiles = await unpack(picture.tiles);
  if (chosen !== byId("tensor").value) return; // a later choice has overtaken this one
  await draw("picture", pictureFigure(picture, tiles, tensor.chip));
  byId("tensor-title").textContent = `${tensor.name} · ${tensor.type}${DATA.chips > 1 ? ` · on chip ${tensor.chip}` : ""}`;
  byId("caption").textContent = picture.caption;
  byId("explanation").textContent = tensor.explanation;
}

function listTensors(chosen) {
  const all = DATA.tensors.map(({ name, type }, place) => new Option(`${name} · ${type}`, place, false, `${place}` === chosen));
  const found = all.filter(({ text }) => matches(byId("tensor-search"), text));
  byId("tensor").replaceChildren(...found);
  byId("tensor-count").textContent = `${grouped(found.length)} of ${grouped(all.length)}`;
  return showTensor();
}

function goToTensor(place) {
  byId("tensor-search").value = "";
  return listTensors(`${place}`);
}

byId("tensor-search").addEventListener("input", () => listTensors(byId("tensor").value));
byId("colouring").selectedIndex = DATA.tiles > MOST_TILES_TOLD_APART ? 1 : 0;
byId("tensor").addEventListener("change", showTensor);
byId("colouring").addEventListener("change", showTensor);
for (const name of document.querySelectorAll("[data-tensor]")) {
  name.addEventListener("click", () => goToTensor(name.dataset.tensor));
}
firstDrawings.push(listTensors("0"));
