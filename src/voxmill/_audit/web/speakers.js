// Every speaker with their totals, to sort, to find by name, and to filter the table by.

const SPEAKERS_DRAWN = 100; // more are added as the list is scrolled

function speakersCard(columns) {
  const all = columns.name.map((name, at) => ({
    name,
    ...Object.fromEntries(
      ["utterances", "seconds", "flagged"].map((key) => [key, columns[key][at]]),
    ),
  }));
  const longest = all.reduce((most, { seconds }) => Math.max(most, seconds), 0);
  const list = el("div.choices", { tabindex: -1 });
  let [shown, sort, way] = [all, "seconds", -1];

  function drawMore() {
    const next = shown.slice(list.children.length, list.children.length + SPEAKERS_DRAWN);
    const line = ({ name, utterances, seconds, flagged }) =>
      choice(
        "speaker",
        name,
        { label: name, share: seconds / longest || 0 },
        counted(utterances),
        duration(seconds),
        counted(flagged),
      );
    list.append(...next.map(line));
  }

  function draw() {
    const wanted = folded(search.value).trim();
    const order = sort === "name" ? alphabetical : (a, b) => a - b;
    shown = wanted ? all.filter(({ name }) => folded(name).includes(wanted)) : all;
    shown = shown.toSorted((a, b) => way * order(a[sort], b[sort]));
    for (const [key, button] of headings) button.dataset.way = key === sort ? way : 0;
    list.replaceChildren();
    drawMore();
  }

  const heading = ([key, title]) => {
    const onclick = () => {
      [sort, way] = [key, key === sort ? -way : key === "name" ? 1 : -1];
      draw();
    };
    return [key, el(key === "name" ? "button.name" : "button.figure", { onclick }, title)];
  };
  const titles = { name: "Name", utterances: "Clips", seconds: "Audio", flagged: "Flagged" };
  const headings = Object.entries(titles).map(heading);
  const search = el("input", {
    placeholder: "Find a speaker",
    "aria-label": "Find a speaker",
    oninput: draw,
  });
  list.addEventListener("scroll", () => {
    if (list.scrollTop + 2 * list.clientHeight > list.scrollHeight) drawMore();
  });
  draw();
  return el(
    "section.card.speakers",
    {},
    el("div.heading", {}, el("h2", {}, plural(all.length, "speaker")), search),
    el(
      "div.sorts",
      {},
      headings.map(([, button]) => button),
    ),
    list,
  );
}
