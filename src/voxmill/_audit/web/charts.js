// The overview: totals, histograms, and findings by kind.

function totals(overview) {
  const tile = ([name, value, aside]) =>
    el(aside ? "div.of-flagged" : "div", {}, [
      el("dt", {}, name),
      el("dd", {}, value, aside && el("small", {}, aside)),
    ]);
  return el("dl.totals", {}, overview.totals.map(tile));
}

/** Draw a measure, with the flagged rows in their own colour. */
function histogram({ title, unit, digits, histogram: { low, width, median, all, flagged } }) {
  const tallest = Math.max(...all);
  const shapes = all.map((count, at) => {
    const from = at ? fixed(low + at * width, digits) : "Up";
    const to = at < all.length - 1 ? `to ${fixed(low + (at + 1) * width, digits)}` : "or more";
    const ofThem = flagged[at] ? `, ${counted(flagged[at])} flagged` : "";
    const rect = (name, rows) => {
      const height = Math.max(2, (100 * rows) / tallest);
      const box = { x: at + 0.08, y: 100 - height, width: 0.84, height };
      return (
        rows && el(name, box, el("title", {}, `${from} ${to} ${unit}: ${counted(count)}${ofThem}`))
      );
    };
    return [rect("rect", count), rect("rect.flagged", flagged[at])];
  });
  const usual = `median ${fixed(median, digits)} ${unit}`;
  const picture = { viewBox: `0 0 ${all.length} 100`, preserveAspectRatio: "none", role: "img" };
  return el(
    "figure.card.histogram",
    {},
    el("figcaption", {}, el("h2", {}, title), el("small", {}, usual)),
    el("svg", { ...picture, "aria-label": `Histogram of ${title}, ${usual}` }, shapes),
    axis(low, low + all.length * width, 4),
  );
}

/** A button that turns a filter on and off, with a bar for its share. */
function choice(filter, value, { label, share }, ...figures) {
  const press = {
    "aria-pressed": view.has(filter, value),
    onclick: () => view.toggle(filter, value),
  };
  return el(
    "button.choice",
    { ...press, "data-filter": filter, "data-value": value },
    el("span.name", { title: label }, label),
    el("span.bar", {}, el("span", { style: { width: percent(share) } })),
    figures.map((figure) => el("span.figure", {}, figure)),
  );
}

/** Make each button of a filter show whether it is on. */
function showPressed() {
  for (const button of document.querySelectorAll("[data-filter]")) {
    button.setAttribute("aria-pressed", view.has(button.dataset.filter, button.dataset.value));
  }
}

function findingsByKind({ checks }) {
  const found = checks.filter((check) => check.count);
  const most = Math.max(...found.map((check) => check.count));
  const choices = found.map(({ name, title, count }) =>
    choice("check", name, { label: title, share: count / most }, counted(count)),
  );
  const passed = checks.filter((check) => check.made && !check.count && !check.incomplete);
  const line = (label, own) =>
    own.length && el("p.aside", {}, `${label}: ${own.map((check) => check.title).join(" · ")}`);
  const clean = `Nothing was flagged, with ${passed.length} of the ${checks.length} checks made in full.`;
  return el(
    "section.card.findings",
    {},
    el("h2", {}, "Findings"),
    found.length ? el("div.choices", {}, choices) : el("p.clean", {}, clean),
    line("None found", passed),
    line(
      "Not checked in some or all clips",
      checks.filter((check) => check.incomplete),
    ),
    line(
      "Not checked",
      checks.filter((check) => !check.made),
    ),
  );
}
