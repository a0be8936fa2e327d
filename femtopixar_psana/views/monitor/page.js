"use strict";

const POLL_MS = 300;
const TIMEOUT_MS = 3000;
const SMOOTHED_SHOTS = 60;
const COLOURS = ["#1f77b4", "#ff7f0e", "#2ca02c", "#d62728"];

// Text from the server goes in by textContent alone, so it stays text.
const setText = (id, text) => (document.getElementById(id).textContent = text);
const known = (values) => values.filter((value) => value !== null);
const mean = (values) => known(values).reduce((sum, value) => sum + value, 0) / known(values).length;
const median = (values) => known(values).sort((a, b) => a - b)[known(values).length >> 1];
const fixed = (value, digits) => (Number.isFinite(value) ? value.toFixed(digits) : "–");
const percent = (share) => `${fixed(100 * share, 1)}%`;

function plot(id, title, traces, x, y, yaxis = {}) {
  const layout = {
    title: { text: title, font: { size: 14 } },
    margin: { l: 55, r: 10, t: 30, b: 42 },
    xaxis: { title: { text: x } },
    yaxis: { title: { text: y }, ...yaxis },
    showlegend: traces.some((trace) => trace.showlegend),
    legend: { orientation: "h", x: 0, y: 1 },
  };
  Plotly.react(id, traces, layout, { staticPlot: true, responsive: true });
}

function dotsAndTrend(x, y, colour, middle, name) {
  const trend = { x: [], y: [], mode: "lines", line: { color: colour, width: 3 }, name, showlegend: !!name };
  // Stretches start at fixed shot numbers, so that the line does not shimmer as it scrolls.
  for (let first = SMOOTHED_SHOTS - (x[0] % SMOOTHED_SHOTS); first + SMOOTHED_SHOTS <= x.length; first += SMOOTHED_SHOTS) {
    trend.x.push(x[first] + SMOOTHED_SHOTS / 2);
    trend.y.push(middle(y.slice(first, first + SMOOTHED_SHOTS)));
  }
  return [{ x, y, mode: "markers", marker: { color: colour, size: 3, opacity: 0.4 }, showlegend: false }, trend];
}

function drawShot(shot) {
  const image = { type: "heatmap", z: shot.image, x: shot.time_fs, y: shot.energy_mev, colorscale: "Viridis", showscale: false };
  plot("image", "Latest bunch", [image], "time (fs)", "electron energy (MeV)");
  const edge = (sign) => shot.power_gw.map((power, bin) => (power === null ? null : power + sign * shot.power_err_gw[bin]));
  const band = { x: shot.axis_fs, mode: "lines", line: { width: 0 } };
  const traces = [
    { ...band, y: edge(-1) },
    { ...band, y: edge(1), fill: "tonexty", fillcolor: "#1f77b450" },
    { ...band, y: shot.power_gw, line: { color: COLOURS[0] } },
  ];
  const title = shot.status === "ok" ? "Its X-ray power, with 1 sigma" : `No power: the shot is flagged ${shot.status}`;
  plot("power", title, traces, "time (fs)", "power (GW)");
}

function drawHistory(state) {
  for (const part of document.querySelectorAll(".of-pairs")) part.hidden = state.energy_uj.length === 1;
  setText("energies", state.energy_uj.map((pulse) => fixed(mean(pulse), 1)).join(" + "));
  setText("median-ratio", fixed(median(state.ratio), 2));
  setText("median-delay", fixed(median(state.delay_fs), 1));
  setText("median-duration", fixed(median(state.duration_fs), 1));
  setText("rate", fixed(state.rate_hz, 0));
  for (const share of ["clear", "usable", "dropped"]) setText(share, percent(state[share]));
  const energies = state.energy_uj.flatMap((y, n) => dotsAndTrend(state.shot, y, COLOURS[n], mean, `pulse ${n + 1}`));
  plot("energy", "Pulse energies", energies, "shot", "µJ");
  plot("duration", "Duration, 10% to 90%", dotsAndTrend(state.shot, state.duration_fs, COLOURS[2], median), "shot", "fs");
  if (state.energy_uj.length === 1) return;
  const logarithmic = { type: "log", range: [-1.2, 1.2], tickvals: [0.1, 0.3, 1, 3, 10] };
  plot("ratio", "Second pulse over first", dotsAndTrend(state.shot, state.ratio, COLOURS[2], median), "shot", "ratio", logarithmic);
  plot("delay", "Delay", dotsAndTrend(state.shot, state.delay_fs, COLOURS[2], median), "shot", "fs");
}

function setAlarm(alarm, stale) {
  setText("banner", alarm || "The model fits, and data are coming.");
  document.getElementById("banner").className = alarm ? "alarm" : "";
  document.body.className = stale ? "stale" : "";
  document.title = `${alarm ? "ALARM: " : ""}XTCAV monitor`;
}

async function refresh() {
  try {
    const state = await (await fetch("state", { signal: AbortSignal.timeout(TIMEOUT_MS) })).json();
    setText("title", state.title);
    setText("total", state.total);
    document.getElementById("simulated").hidden = !state.simulated;
    setAlarm(state.alarm, state.alarm.startsWith("No data"));
    if (state.picture) drawShot(state.picture);
    if (state.shot) drawHistory(state);
  } catch (error) {
    setAlarm("The monitor does not answer. What is shown is old.", true);
  }
  setTimeout(refresh, POLL_MS);
}

refresh();
