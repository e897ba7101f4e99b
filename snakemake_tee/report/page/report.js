"use strict";
// Users' text reaches the page only as textContent, or escaped for Plotly by drawing.py.

const PAGE_ROWS = 25;
const ALARMING = /^(failed|cancelled|unverified|exit -?\d+)$/;
const data = JSON.parse(document.getElementById("data").textContent);

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function showTable(place, { columns, rows }) {
  const state = { rows, matching: rows, page: 0 };
  const body = element("tbody");
  const position = element("span", { role: "status" });
  const search = element("input", { type: "search", placeholder: "Filter", ariaLabel: "Filter", oninput: filter });
  const turn = (label, by) => element("button", { onclick: () => show(state.page + by) }, label);
  const [back, on] = [turn("Previous", -1), turn("Next", 1)];
  const headings = columns.map(({ heading, numeric }, index) =>
    element("th", { className: numeric ? "numeric" : "" }, element("button", { onclick: () => sort(index) }, heading)),
  );

  function cell(text, index) {
    const alarming = ["status", "verification"].includes(columns[index].heading) && ALARMING.test(text);
    const className = columns[index].numeric ? "numeric" : alarming ? "bad" : "";
    return element("td", { className, title: text.length > 40 ? text : "" }, text);
  }

  function show(page) {
    const [first, total] = [page * PAGE_ROWS, state.matching.length];
    const visible = state.matching.slice(first, first + PAGE_ROWS);
    state.page = page;
    body.replaceChildren(...visible.map((row) => element("tr", {}, ...row.map(cell))));
    position.textContent = total ? `${first + 1} to ${first + visible.length} of ${total}` : "No row matches";
    back.disabled = page === 0;
    on.disabled = first + PAGE_ROWS >= total;
  }

  function filter() {
    const words = search.value.toLowerCase().split(/\s+/);
    state.matching = state.rows.filter((row) => {
      const line = row.join(" ").toLowerCase();
      return words.every((word) => line.includes(word));
    });
    show(0);
  }

  function sort(index) {
    const { numeric } = columns[index];
    const was = headings[index].ariaSort;
    const descending = was ? was === "ascending" : numeric;
    const number = (text) => (text === "-" ? -1 : parseFloat(text) || 0);
    const order = numeric ? (a, b) => number(a) - number(b) : new Intl.Collator("en", { numeric: true }).compare;
    headings.forEach((heading) => heading.removeAttribute("aria-sort"));
    headings[index].ariaSort = descending ? "descending" : "ascending";
    state.rows = [...rows].sort((a, b) => (descending ? -1 : 1) * order(a[index], b[index]));
    filter();
  }

  if (rows.length > PAGE_ROWS) place.append(element("div", { className: "controls" }, search, position, back, on));
  const table = element("table", {}, element("thead", {}, element("tr", {}, ...headings)), body);
  place.append(element("div", { className: "scroll" }, table));
  show(0);
}

async function showChart(place, chart) {
  const name = place.dataset.chart;
  const ariaLabel = `Chart: ${name}. The tables hold its figures.`;
  const plot = place.appendChild(element("div", { role: "figure", ariaLabel }));
  // Lets the browser paint what it has, since a long timeline takes a while.
  await new Promise((resume) => setTimeout(resume));
  await Plotly.newPlot(plot, chart.data, chart.layout, {
    responsive: true,
    displaylogo: false,
    modeBarButtons: [["toImage", "resetScale2d"]],
    toImageButtonOptions: { filename: name, scale: 2 },
  });
}

for (const place of document.querySelectorAll("[data-table]")) showTable(place, data.tables[place.dataset.table]);
const places = [...document.querySelectorAll("[data-chart]")];
const drawn = Promise.all(places.map((place) => showChart(place, data.charts[place.dataset.chart])));
