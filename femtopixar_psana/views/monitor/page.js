// Asks for the state, and says how old it is. A viewer's choices live here alone, and go with each request.
import { drawPlots, markOld, zoomOut } from "./page.plots.js";

const POLL_MS = 300;
const OLD_MS = 5000; // since the question that was last answered
const GIVE_UP_MS = 20000;
const NO_ANSWER = {
  level: "bad",
  headline: "The monitor does not answer.",
  detail: "Nothing here is live. The page keeps trying.",
};

const byId = (id) => document.getElementById(id);
const choices = { window: new URLSearchParams(location.search).get("window") ?? "", since: "" };
let latest = null; // {state, askedAt}
let shown = null; // the same, unless frozen
let frozenAt = null;
let frozenUnheard = false;
let failed = false;
let pressed = false;
let plotsDue = false;

// Text from the server goes in by textContent alone, so it stays text.
function setText(id, text) {
  if (byId(id).textContent !== text) byId(id).textContent = text;
}

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

function duration(seconds) {
  const [length, unit] = seconds < 90 ? [1, "s"] : seconds < 5400 ? [60, "min"] : [3600, "h"];
  return `${Math.round(seconds / length)} ${unit}`;
}

const secondsSince = (time) => (Date.now() - time) / 1000;
const cutOff = () => failed || (latest !== null && Date.now() - latest.askedAt > OLD_MS);

function showBanner() {
  let banner = latest?.state.banner;
  if (cutOff()) {
    const alarm = banner?.level === "bad" ? ` Its last alarm: ${banner.headline}` : "";
    banner = { ...NO_ANSWER, detail: NO_ANSWER.detail + alarm };
  }
  if (!banner) return;
  setText("banner", banner.headline);
  setText("detail", banner.detail);
  byId("banner").className = banner.level;
  document.title = `${banner.level === "bad" ? "ALARM: " : ""}XTCAV monitor`;
}

function showState() {
  const { state, askedAt } = shown;
  const unheard = frozenAt === null ? cutOff() : frozenUnheard;
  const live = state.live && !unheard;
  const age = (part) => `Not live: ${duration(part.age_s + secondsSince(askedAt))} old`;
  setText("title", state.title);
  setText("kind", state.kind);
  setText("covers", unheard ? "" : state.covers);
  setText("counts", unheard ? "" : state.counts);
  const tile = ([name, value]) => element("div", element("dt", name), element("dd", (live && value) || "–"));
  byId("numbers").replaceChildren(...state.numbers.map(tile));
  markOld(
    state.picture && (unheard || !state.picture.live) ? age(state.picture) : "",
    state.history && !live ? age(state.history) : "",
  );
}

function show() {
  showBanner();
  byId("frozen").hidden = frozenAt === null;
  if (frozenAt !== null) setText("frozen", `Frozen ${duration(secondsSince(frozenAt))} ago. Only the banner is live.`);
  if (!shown) return;
  showState();
  // Drawing would end a drag that is under way.
  if (plotsDue && window.Plotly && !pressed) {
    plotsDue = false;
    drawPlots(shown.state, byId("drag").checked);
  }
}

function redraw() {
  plotsDue = true;
  show();
}

function freeze(frozen) {
  frozenAt = frozen ? Date.now() : null;
  frozenUnheard = cutOff();
  setText("freeze", frozen ? "Resume" : "Freeze");
  if (!frozen) [shown, plotsDue] = [latest, true];
  show();
}

function choose(change) {
  Object.assign(choices, change);
  freeze(false);
}

function take(state, askedAt) {
  if (!latest) Object.assign(byId("window"), { value: state.window, ...state.window_limits });
  choices.since = state.since;
  latest = { state, askedAt };
  if (frozenAt === null) [shown, plotsDue] = [latest, true];
}

async function poll() {
  const query = () => String(new URLSearchParams(choices));
  const [asked, askedAt] = [query(), Date.now()];
  try {
    const answer = await fetch(`state?${asked}`, { signal: AbortSignal.timeout(GIVE_UP_MS) });
    if (answer.status === 400) choices.window = ""; // the address names a window that there cannot be
    else {
      const state = await answer.json();
      if (asked === query()) take(state, askedAt);
    }
    failed = false;
  } catch {
    failed = true;
  }
  setTimeout(poll, POLL_MS);
  show();
}

// The banner and the numbers do not wait for this large script.
function loadPlotly() {
  const script = Object.assign(element("script"), { src: "plotly.js" });
  script.onload = () => (byId("loading").hidden = true);
  script.onerror = () => {
    script.remove();
    setTimeout(loadPlotly, OLD_MS);
  };
  document.head.append(script);
}

byId("freeze").onclick = () => freeze(frozenAt === null);
byId("afresh").onclick = () => choose({ since: "now" });
byId("unzoom").onclick = () => {
  zoomOut();
  redraw();
};
byId("drag").onchange = redraw;
addEventListener("resize", redraw);
byId("drag").checked = !matchMedia("(pointer: coarse)").matches; // a finger must be able to scroll
byId("window").onchange = ({ target }) => {
  if (!target.reportValidity()) return;
  choose({ window: String(target.valueAsNumber) });
  history.replaceState(null, "", `?window=${choices.window}`);
};
document.querySelector("main").addEventListener("pointerdown", (event) => (pressed = event.button === 0), true);
for (const name of ["pointerup", "pointercancel", "blur"]) addEventListener(name, () => (pressed = false));
setInterval(show, 1000);
loadPlotly();
poll();
