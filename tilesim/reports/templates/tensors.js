// The picture of the chosen tensor, coloured by tile.
const NO_TILE = -1;
const MOST_TILES_TOLD_APART = 64; // beyond this, contrasting neighbours look like noise

async function unpackTiles(picture) {
  const packed = Uint8Array.from(atob(picture.differences), (letter) => letter.charCodeAt(0));
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
  const tiles = new Int32Array(await new Response(stream).arrayBuffer());
  for (let i = 1; i < tiles.length; i++) tiles[i] += tiles[i - 1];
  return tiles;
}

// Every combination of the axes' indices, in C order.
const combinations = (axes) =>
  axes.reduce((found, indices) => found.flatMap((head) => indices.map((i) => [...head, i])), [[]]);

function indexAxis(places, label) {
  const stride = Math.ceil(places.length / 6);
  const tickvals = [...places.keys()].filter((at) => places.length > 1 && at % stride === 0);
  return { tickvals, ticktext: tickvals.map((at) => label(places[at])), showgrid: false };
}

function colouring(byNumber) {
  const { hues, turn, tiles } = DATA.palette;
  if (byNumber) {
    const colorbar = { thickness: 12, outlinewidth: 0, title: { text: "Tile" } };
    return [(tile) => tile, { colorscale: "Viridis", zmin: 0, zmax: Math.max(tiles - 1, 1), colorbar }];
  }
  const colorscale = [...hues, hues[0]].map((hue, at) => [at / hues.length, hue]);
  return [(tile) => (tile * turn) % 1, { colorscale, zmin: 0, zmax: 1, showscale: false }];
}

function pictureFigure(picture, tiles) {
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
    text: cells((tile, index) => `[${index.join(", ")}] is on tile ${tile}`),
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
  const chosen = byId("tensor").selectedIndex;
  const tensor = DATA.tensors[chosen];
  const picture = DATA.pictures[tensor.picture];
  const tiles = await unpackTiles(picture);
  if (chosen !== byId("tensor").selectedIndex) return; // a later choice has overtaken this one
  await draw("picture", pictureFigure(picture, tiles));
  byId("caption").textContent = picture.caption;
  byId("explanation").textContent = tensor.explanation;
}

byId("colouring").selectedIndex = DATA.palette.tiles > MOST_TILES_TOLD_APART ? 1 : 0;
byId("tensor").addEventListener("change", showTensor);
byId("colouring").addEventListener("change", showTensor);
for (const link of document.querySelectorAll("[data-tensor]")) {
  link.addEventListener("click", () => {
    byId("tensor").selectedIndex = Number(link.dataset.tensor);
    showTensor();
  });
}
firstDrawings.push(showTensor());
