// The overview: totals, histograms, findings by kind, and speakers.

const LISTED_SPEAKERS = 12;

function totals(data) {
  const tile = ([name, value, aside]) =>
    el(aside ? "div.of-flagged" : "div", {}, [
      el("dt", {}, name),
      el("dd", {}, value, aside && el("small", {}, aside)),
    ]);
  return el("dl.totals", {}, data.totals.map(tile));
}

/** Draw a column, with the flagged rows in their own colour. Far values join the end bars. */
function histogram(data, { key, title, unit, digits }) {
  const values = data.columns[key];
  const sorted = Float64Array.from(values.filter((value) => value != null)).sort();
  const quantile = (share) => sorted[Math.round(share * (sorted.length - 1))];
  const reach = 10 * (quantile(0.75) - quantile(0.25)) || Infinity;
  let low = Math.max(quantile(0.001), quantile(0.25) - reach);
  let high = Math.min(quantile(0.999), quantile(0.75) + reach);
  const margin = (high - low) / 40 || 1;
  [low, high] = [low - margin, high + margin];
  // Each bar spans a whole number of the steps that values are rounded to, or they would comb.
  const grain = { seconds: 0.01, pace: 0.1, loudness: 0.1 }[key] ?? 1;
  const wanted = Math.min(36, Math.max(12, 3 * Math.sqrt(sorted.length)));
  const width = Math.ceil((high - low) / wanted / grain) * grain;
  low = (Math.floor(low / grain) - 0.5) * grain;
  const count = Math.ceil((high - low) / width);
  const bars = Array.from({ length: count }, () => ({ all: 0, flagged: 0 }));
  values.forEach((value, row) => {
    if (value == null) return;
    const bar = bars[Math.max(0, Math.min(count - 1, Math.floor((value - low) / width)))];
    bar.all++;
    if (data.findings.has(row)) bar.flagged++;
  });
  const tallest = Math.max(...bars.map((bar) => bar.all));
  const shapes = bars.map(({ all, flagged }, at) => {
    const from = at ? fixed(low + at * width, digits) : "Up";
    const to = at < count - 1 ? `to ${fixed(low + (at + 1) * width, digits)}` : "or more";
    const hint = `${from} ${to} ${unit}: ${counted(all)}` + (flagged ? `, ${flagged} flagged` : "");
    const rect = (name, rows) => {
      const height = Math.max(2, (100 * rows) / tallest);
      const box = { x: at + 0.08, y: 100 - height, width: 0.84, height };
      return rows && el(name, box, el("title", {}, hint));
    };
    return [rect("rect", all), rect("rect.flagged", flagged)];
  });
  const median = `median ${fixed(quantile(0.5), digits)} ${unit}`;
  const picture = { viewBox: `0 0 ${count} 100`, preserveAspectRatio: "none", role: "img" };
  return el(
    "figure.card.histogram",
    {},
    el("figcaption", {}, el("h2", {}, title), el("small", {}, median)),
    el("svg", { ...picture, "aria-label": `Histogram of ${title}, ${median}` }, shapes),
    axis(low, low + count * width, 5),
  );
}

/** A button that filters the table, with a bar for its share. */
function choice(table, filter, { share, figure, aside }) {
  const button = el(
    "button.choice",
    { "aria-pressed": false, onclick: () => table.toggle(filter) },
    el("span.name", { title: filter.label }, filter.label),
    el("span.bar", {}, el("span", { style: { width: percent(share) } })),
    el("span.figure", {}, figure),
    aside && el("small.figure", {}, aside),
  );
  table.watch((active) => button.setAttribute("aria-pressed", active === filter));
  return button;
}

function findingsByKind(data, table) {
  const found = data.checks.filter((check) => check.rows.length);
  const passed = data.checks.filter((check) => !check.rows.length).map((check) => check.title);
  const most = Math.max(...found.map((check) => check.rows.length));
  const choices = found.map(({ title, rows, advice }) =>
    choice(
      table,
      { label: title, rows: () => rows, advice },
      { share: rows.length / most, figure: counted(rows.length) },
    ),
  );
  return el(
    "section.card.findings",
    {},
    el("h2", {}, "Findings"),
    found.length ? el("div.choices", {}, choices) : el("p.clean", {}, "Nothing was flagged."),
    passed.length && el("p.aside", {}, `None found: ${passed.join(" · ")}`),
  );
}

function speakers(data, table) {
  const { speaker, seconds } = data.columns;
  const all = new Map();
  speaker.forEach((name, row) => {
    if (!name) return;
    if (!all.has(name)) all.set(name, { name, rows: [], time: 0 });
    all.get(name).rows.push(row);
    all.get(name).time += seconds?.[row] ?? 0;
  });
  const listed = [...all.values()].sort((a, b) => b.time - a.time).slice(0, LISTED_SPEAKERS);
  const choices = listed.map(({ name, rows, time }) =>
    choice(
      table,
      { label: name, rows: () => rows },
      { share: time / listed[0].time || 0, figure: counted(rows.length), aside: duration(time) },
    ),
  );
  const more = all.size - listed.length;
  return el(
    "section.card.speakers",
    {},
    el("h2", {}, "Speakers", el("small", {}, "utterances and audio")),
    el("div.choices", {}, choices),
    more && el("p.aside", {}, `${counted(more)} more have less audio. Search for one by name.`),
  );
}
