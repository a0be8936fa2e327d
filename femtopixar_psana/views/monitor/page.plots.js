// Draws what the server has worked out. Plotly keeps a viewer's zoom for as long as `uirevision` stays.
const COLOURS = ["#1f77b4", "#ff7f0e", "#2ca02c", "#d62728"];
const SINGLE = "#6a3d9a";
const CONFIG = { displayModeBar: false, showTips: false, doubleClick: "autosize" };
const HISTORIES = {
  energy: { title: "Pulse energy", y: { title: { text: "µJ" } } },
  duration: { title: "Duration, 10% to 90%", y: { title: { text: "fs" } } },
  ratio: { title: "Pulse 2 over pulse 1", y: { title: { text: "ratio" }, type: "log", tickformat: ".3~g" } },
  delay: { title: "Delay", y: { title: { text: "fs" } } },
};
const titled = (text) => ({ title: { text } });
let zoomsUndone = 1;

export function zoomOut() {
  zoomsUndone += 1;
}

export function markOld(shotLabel, historyLabel) {
  for (const figure of document.querySelectorAll("figure")) {
    const label = figure.matches(".shot") ? shotLabel : historyLabel;
    if (label) figure.dataset.old = label;
    else delete figure.dataset.old;
  }
}

function shotPlots(shot, timeLabel) {
  const image = { type: "heatmap", z: shot.image, x: shot.x, y: shot.y, colorscale: "Viridis", showscale: false };
  const edge = (sign) => shot.power_gw.map((power, bin) => (power === null ? null : power + sign * shot.power_err_gw[bin]));
  const band = { x: shot.axis_fs, mode: "lines", line: { width: 0 } };
  const usable = shot.status === "ok";
  const power = {
    title: usable ? "Its X-ray power, with 1 sigma" : `No power: flagged ${shot.status}`,
    traces: [
      { ...band, y: edge(-1) },
      { ...band, y: edge(1), fill: "tonexty", fillcolor: "#1f77b450" },
      { ...band, y: shot.power_gw, line: { color: COLOURS[0] } },
    ],
    x: { ...titled(timeLabel), range: [shot.axis_fs[0], shot.axis_fs.at(-1)] },
    y: titled("power (GW)"),
  };
  const picture = (title, x, y) => ({ title, traces: [image], x: titled(x), y: titled(y) });
  return shot.raw
    ? { power, frame: picture("Latest frame, raw", "camera column", "camera row") }
    : { power, image: picture("Latest bunch", timeLabel, "electron energy (MeV)") };
}

function historyPlot(name, history) {
  const series = history.series[name];
  const traces = series.flatMap(({ label, dots, trend }, number) => {
    const color = name === "energy" || series.length > 1 ? COLOURS[number % COLOURS.length] : SINGLE;
    return [
      { x: history.dots_x, y: dots, mode: "markers", marker: { color, size: 3, opacity: 0.4 }, showlegend: false },
      { x: history.trend_x, y: trend, mode: "lines", line: { color, width: 3 }, name: label, showlegend: !!label },
    ];
  });
  const upright = { yref: "paper", y0: 0, y1: 1, layer: "below" };
  const shapes = history.steps_x.map((x) => ({ ...upright, type: "line", x0: x, x1: x, line: { width: 1, dash: "dot" } }));
  if (history.first_x < history.counted_x) {
    shapes.unshift({ ...upright, type: "rect", x0: history.first_x, x1: history.counted_x, fillcolor: "#eee", line: { width: 0 } });
  }
  // A range that was set, and then changed, would undo a viewer's zoom. This line sets the automatic one.
  shapes.push({ type: "line", yref: "paper", y0: 0, y1: 0, x0: history.first_x, x1: 0, line: { width: 0 } });
  const empty = series.every(({ dots }) => dots.every((value) => value === null));
  const title = HISTORIES[name].title + (empty ? ": none to show" : "");
  return { ...HISTORIES[name], title, traces, shapes, x: { ...titled("frames before the latest"), zeroline: false } };
}

export function drawPlots(state, dragZooms) {
  const plots = state.picture ? shotPlots(state.picture, state.time_label) : {};
  for (const name in state.history?.series ?? {}) plots[name] = historyPlot(name, state.history);
  const places = [...document.querySelectorAll("figure > div")];
  for (const place of places) place.parentElement.hidden = !(place.id in plots);
  for (const place of places.filter(({ id }) => id in plots)) {
    const { title, traces, x, y, shapes } = plots[place.id];
    const layout = {
      title: { text: title, font: { size: 14 }, y: 1, yanchor: "top", pad: { t: 18 } },
      width: place.clientWidth,
      height: place.clientHeight,
      margin: { l: 55, r: 12, t: 54, b: 44 },
      xaxis: structuredClone(x),
      yaxis: structuredClone(y),
      shapes,
      showlegend: traces.some((trace) => trace.showlegend),
      legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", bgcolor: "#fff0" },
      hovermode: false,
      dragmode: dragZooms && "zoom",
      uirevision: zoomsUndone,
    };
    Plotly.react(place, traces, layout, CONFIG);
  }
}
