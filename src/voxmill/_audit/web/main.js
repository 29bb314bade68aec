// Reading the data, and laying out an audit, a store or a single row.

async function load() {
  const data = await unpack(document.getElementById("table").textContent).json();
  data.details = JSON.parse(document.getElementById("details").textContent);
  data.columns.speaker &&= data.columns.speaker.map((place) => data.columns.names[place]);
  data.findings = new Map();
  for (const check of data.checks ?? []) {
    check.rows.forEach((row, at) => {
      if (!data.findings.has(row)) data.findings.set(row, []);
      data.findings.get(row).push({ check, detail: check.details[at] });
    });
  }
  return data;
}

function themeSwitch() {
  const root = document.documentElement;
  const onclick = () => {
    const dark = matchMedia("(prefers-color-scheme: dark)").matches;
    root.dataset.theme = (root.dataset.theme ?? (dark && "dark")) === "dark" ? "light" : "dark";
  };
  return el("button.plain", { onclick }, "Light / dark");
}

function overview(data, framed) {
  const table = new Table(data, framed ? 8 : 25);
  const measured = MEASURES.filter(({ key }) => data.columns[key] && key !== "disagreement");
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target === table.search) return;
    event.preventDefault();
    table.search.focus();
  });
  const title = el("div", {}, el("small", {}, `voxmill ${data.kind}`), el("h1", {}, data.title));
  return [
    el("header", {}, title, totals(data), !framed && themeSwitch()),
    data.notes.length && el("ul.notes", {}, data.notes.map((note) => el("li", {}, note))),
    measured.length && el("div.histograms", {}, measured.map((each) => histogram(data, each))),
    el(
      "div.lists",
      {},
      data.checks && findingsByKind(data, table),
      data.columns.speaker && data.columns.names.filter(Boolean).length > 1 && speakers(data, table),
    ),
    table.node,
  ];
}

const main = document.querySelector("main");
const data = await load();
const framed = window.parent !== window;
const parts =
  data.kind === "row"
    ? [el("section.card", {}, el("h2", {}, data.columns.id[0]), detail(data, 0))]
    : overview(data, framed);
main.replaceChildren(...parts.filter(Boolean));
document.body.classList.toggle("framed", framed);
if (window.frameElement) {
  // In a notebook, the frame grows and shrinks with what is in it.
  const fit = () => (frameElement.style.height = `${main.offsetHeight + 1}px`);
  new ResizeObserver(() => requestAnimationFrame(fit)).observe(main);
}
