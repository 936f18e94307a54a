"use strict";
// Pages are whole without this file. It adds charts, the theme switch, table search and sorting, and refreshing.

const REFRESH_MS = 10000;
const root = document.documentElement;
const darkSystem = matchMedia("(prefers-color-scheme: dark)");
if (localStorage.theme) root.dataset.theme = localStorage.theme;

function colour(name) {
  const probe = document.body.appendChild(document.createElement("i"));
  probe.style.color = `var(--${name})`;
  const value = getComputedStyle(probe).color;
  probe.remove();
  return value;
}

let plotly;
function loadPlotly() {
  plotly ??= new Promise((onload) => {
    document.head.append(Object.assign(document.createElement("script"), { src: "/static/plotly.js", onload }));
  });
  return plotly;
}

function localTime(text) {
  const time = new Date(text);
  return new Date(time - time.getTimezoneOffset() * 60000).toISOString().slice(0, 19);
}

function trace(series, chart) {
  const color = colour(series.colour);
  const shared = { name: series.name, x: chart.times ? series.x.map(localTime) : series.x, y: series.y };
  if (series.mode === "bars") return { ...shared, type: "bar", marker: { color } };
  return {
    ...shared,
    mode: series.mode,
    marker: { color, size: series.reach ? 9 : 5 },
    line: { color, width: series.dashed ? 1 : 2, dash: series.dashed ? "dot" : "solid" },
    error_y: series.reach && { array: series.reach, color, thickness: 1.5, width: 4 },
  };
}

async function drawCharts() {
  for (const element of document.querySelectorAll("[data-chart]")) {
    await loadPlotly();
    const chart = JSON.parse(element.dataset.chart);
    const axis = (text) => ({ title: { text, standoff: 8 }, gridcolor: colour("line"), zeroline: false, automargin: true, fixedrange: true });
    const xs = chart.series.flatMap((series) => series.x);
    const [least, most] = [Math.min(...xs), Math.max(...xs)];
    const whole = chart.whole && { dtick: Math.ceil((most - least + 1) / 10), range: [least - 0.5, most + 0.5] };
    const layout = {
      font: { family: getComputedStyle(element).fontFamily, size: 12, color: colour("muted") },
      paper_bgcolor: "transparent",
      plot_bgcolor: "transparent",
      margin: { l: 8, r: 8, t: 8, b: 8 },
      barmode: "stack",
      showlegend: chart.series.length > 1,
      legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
      xaxis: { ...axis(chart.x), showgrid: false, ...whole },
      yaxis: axis(chart.y),
    };
    Plotly.react(element, chart.series.map((series) => trace(series, chart)), layout, { displayModeBar: false, responsive: true });
  }
}

function filterRows(input) {
  const rows = [...document.getElementById(input.dataset.filters).tBodies[0].rows];
  for (const row of rows) row.hidden = !row.cells[0].textContent.toLowerCase().includes(input.value.toLowerCase());
  document.getElementById(`${input.dataset.filters}-none`).hidden = rows.some((row) => !row.hidden);
}

function sortRows(heading) {
  const body = heading.closest("table").tBodies[0];
  const sign = heading.ariaSort === "ascending" ? -1 : 1;
  for (const other of heading.parentElement.cells) other.ariaSort = null;
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  const compare = (a, b) => (a.dataset.value ? a.dataset.value - b.dataset.value : a.textContent.localeCompare(b.textContent, "en", { numeric: true }));
  body.append(...[...body.rows].sort((a, b) => sign * compare(a.cells[heading.cellIndex], b.cells[heading.cellIndex])));
}

let shown;
async function refresh() {
  const main = document.querySelector("main[data-live]");
  const inUse = () => main.contains(document.activeElement) || main.querySelector("details[open]") || String(getSelection());
  if (!main || document.hidden || inUse()) return;
  const response = await fetch(location.href).catch(() => null);
  document.getElementById("offline").hidden = Boolean(response?.ok);
  if (!response?.ok) return;
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html").querySelector("main");
  if (fresh.innerHTML === shown || inUse()) return;
  shown = fresh.innerHTML;
  for (const element of main.querySelectorAll("[data-chart]")) window.Plotly?.purge(element);
  main.replaceWith(fresh);
  drawCharts();
}

document.addEventListener("click", ({ target }) => {
  if (target.matches("[data-sorts]")) sortRows(target.parentElement);
  if (target.id === "theme") {
    const dark = root.dataset.theme ? root.dataset.theme === "dark" : darkSystem.matches;
    localStorage.theme = root.dataset.theme = dark ? "light" : "dark";
    drawCharts();
  }
});
document.addEventListener("input", ({ target }) => target.dataset.filters && filterRows(target));
document.addEventListener("DOMContentLoaded", () => {
  shown = document.querySelector("main").innerHTML;
  drawCharts();
  setInterval(refresh, REFRESH_MS);
});
darkSystem.addEventListener("change", drawCharts);
