"use strict";
// Pages are whole without this file. It adds charts, the theme switch, table search and sorting, and refreshing.

const REFRESH_MS = 10000;
const root = document.documentElement;
const darkSystem = matchMedia("(prefers-color-scheme: dark)");
if (localStorage.theme) root.dataset.theme = localStorage.theme;

// Gives a colour of the style sheet in the current theme, as rgb(), which Plotly can read.
function themeColour(name) {
  const probe = document.body.appendChild(document.createElement("i"));
  probe.style.color = `var(--${name})`;
  const value = getComputedStyle(probe).color;
  probe.remove();
  return value;
}

// Plotly is large, so only a page with a chart loads it.
let plotlyLoaded;
function loadPlotly() {
  plotlyLoaded ??= new Promise((onload) => {
    document.head.append(Object.assign(document.createElement("script"), { src: "/static/plotly.js", onload }));
  });
  return plotlyLoaded;
}

// Plotly shows times as they are written, with no zone.
function localTime(text) {
  const time = new Date(text);
  return new Date(time - time.getTimezoneOffset() * 60000).toISOString().slice(0, 19);
}

// `series` and `chart` are the Series and Chart of charts.py.
function plotlyTrace(series, chart) {
  const color = themeColour(series.colour);
  const x = chart.x_kind === "time" ? series.x.map(localTime) : series.x;
  const shared = { name: series.name, x, y: series.y };
  if (series.mode === "bars") return { ...shared, type: "bar", marker: { color } };
  return {
    ...shared,
    mode: series.mode,
    marker: { color, size: series.half_widths ? 9 : 5 },
    line: { color, width: series.dashed ? 1 : 2, dash: series.dashed ? "dot" : "solid" },
    error_y: series.half_widths ? { array: series.half_widths, color, thickness: 1.5, width: 4 } : undefined,
  };
}

function plotlyAxis(title) {
  return {
    title: { text: title, standoff: 8 },
    gridcolor: themeColour("line"),
    zeroline: false,
    automargin: true,
    fixedrange: true,
  };
}

// At most ten ticks, each on a whole number.
function integerTicks(chart) {
  const xs = chart.series.flatMap((series) => series.x);
  const least = Math.min(...xs);
  const most = Math.max(...xs);
  return { dtick: Math.ceil((most - least + 1) / 10), range: [least - 0.5, most + 0.5] };
}

function plotlyLayout(chart, fontFamily) {
  const ticks = chart.x_kind === "integer" ? integerTicks(chart) : {};
  return {
    font: { family: fontFamily, size: 12, color: themeColour("muted") },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    margin: { l: 8, r: 8, t: 8, b: 8 },
    barmode: "stack",
    showlegend: chart.series.length > 1,
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
    xaxis: { ...plotlyAxis(chart.x_title), showgrid: false, ...ticks },
    yaxis: plotlyAxis(chart.y_title),
  };
}

async function drawCharts() {
  for (const element of document.querySelectorAll("[data-chart]")) {
    await loadPlotly();
    const chart = JSON.parse(element.dataset.chart);
    const traces = chart.series.map((series) => plotlyTrace(series, chart));
    const layout = plotlyLayout(chart, getComputedStyle(element).fontFamily);
    Plotly.react(element, traces, layout, { displayModeBar: false, responsive: true });
  }
}

function filterRows(input) {
  const tableId = input.dataset.filters;
  const wanted = input.value.toLowerCase();
  const rows = [...document.getElementById(tableId).tBodies[0].rows];
  for (const row of rows) row.hidden = !row.cells[0].textContent.toLowerCase().includes(wanted);
  document.getElementById(`${tableId}-none`).hidden = rows.some((row) => !row.hidden);
}

function compareCells(a, b) {
  if (a.dataset.value) return a.dataset.value - b.dataset.value;
  return a.textContent.localeCompare(b.textContent, "en", { numeric: true });
}

function sortRows(heading) {
  const body = heading.closest("table").tBodies[0];
  const sign = heading.ariaSort === "ascending" ? -1 : 1;
  for (const other of heading.parentElement.cells) other.ariaSort = null;
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  const column = heading.cellIndex;
  const rows = [...body.rows].sort((a, b) => sign * compareCells(a.cells[column], b.cells[column]));
  body.append(...rows);
}

// A refresh would take away the reader's focus, open details or selected text.
function isInUse(main) {
  return main.contains(document.activeElement) || main.querySelector("details[open]") || String(getSelection());
}

let shownHtml; // as the server sent it, before any chart was drawn into it
async function refresh() {
  const main = document.querySelector("main[data-live]");
  if (!main || document.hidden || isInUse(main)) return;
  const response = await fetch(location.href).catch(() => null);
  document.getElementById("offline").hidden = Boolean(response?.ok);
  if (!response?.ok) return;
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html").querySelector("main");
  if (fresh.innerHTML === shownHtml || isInUse(main)) return;
  shownHtml = fresh.innerHTML;
  for (const element of main.querySelectorAll("[data-chart]")) window.Plotly?.purge(element);
  main.replaceWith(fresh);
  drawCharts();
}

function switchTheme() {
  const isDark = root.dataset.theme ? root.dataset.theme === "dark" : darkSystem.matches;
  root.dataset.theme = isDark ? "light" : "dark";
  localStorage.theme = root.dataset.theme;
  drawCharts();
}

document.addEventListener("click", ({ target }) => {
  if (target.matches("[data-sorts]")) sortRows(target.parentElement);
  if (target.id === "theme") switchTheme();
});
document.addEventListener("input", ({ target }) => {
  if (target.dataset.filters) filterRows(target);
});
document.addEventListener("DOMContentLoaded", () => {
  shownHtml = document.querySelector("main").innerHTML;
  drawCharts();
  setInterval(refresh, REFRESH_MS);
});
darkSystem.addEventListener("change", drawCharts);
