// The three menus filter the totals, the headings, the cards and the histogram.
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const menus = all("nav select");

function svgElement(name, attributes, parent) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  return parent?.appendChild(element) ?? element;
}

// Tags are "verdict:type:reason", one for each kind of part that a card has.
const wanted = tags =>
  tags.split(" ").some(tag => tag.split(":").every((value, i) => ["", value].includes(menus[i].value)));
const sum = numbers => numbers.reduce((total, each) => total + each, 0);

function drawHistogram(scores) {
  const [caption, svg, ticks] = document.getElementById("histogram").children;
  const low = Math.floor(Math.min(data.scores[0][0], data.threshold) - data.bin);
  const span = 4 * Math.ceil((Math.max(data.scores.at(-1)[0], data.threshold) + 2 * data.bin - low) / 4);
  const heights = new Map();
  svg.replaceChildren();
  for (const [x, tags, count] of scores) {
    heights.set(x, (heights.get(x) ?? 0) + count);
    const bar = { x, y: -heights.get(x), width: 0.9 * data.bin, height: count, class: tags.split(":")[0] };
    svgElement("rect", { ...bar, style: "fill: var(--colour)" }, svg);
  }
  const tallest = Math.max(1, ...heights.values());
  svg.setAttribute("viewBox", `${low} ${-tallest} ${span} ${tallest}`);
  svgElement("path", { d: `M${data.threshold} 0V${-tallest}`, stroke: "black", "stroke-dasharray": 4 }, svg);
  caption.textContent = `${sum([...heights.values()])} parts by anomaly score; the tallest bar is ${tallest}. `
    + `The dashed line is the threshold, ${data.threshold.toFixed(2)}.`;
  ticks.replaceChildren(...[0, 1, 2, 3, 4].map(i =>
    Object.assign(document.createElement("span"), { textContent: low + i * span / 4 })));
}

function filter() {
  const scores = data.scores.filter(([, tags]) => wanted(tags));
  const parts = verdict => sum(scores.map(([, tags, count]) => tags.startsWith(verdict) * count));
  const judged = parts("good") + parts("defective");
  const totals = { parts: parts(""), yield: judged ? `${(100 * parts("good") / judged).toFixed(1)}%` : "none" };
  for (const option of [...menus[0].options].slice(1)) totals[option.value] = parts(option.value);
  for (const total of all("[data-total]")) total.textContent = totals[total.dataset.total] ?? total.textContent;
  for (const card of all("[data-parts]")) card.hidden = !wanted(card.dataset.parts);
  for (const section of all("[data-counts]")) {
    const counts = JSON.parse(section.dataset.counts);
    const count = typeof counts == "string" ? parts(counts) : sum(Object.keys(counts).filter(wanted).map(tags => counts[tags]));
    section.querySelector("h2 span").textContent = count;
    section.hidden = !count;
  }
  if (data.scores.length) drawHistogram(scores);
}

for (const menu of menus)
  menu.addEventListener("change", () => {
    history.replaceState(menus.map(each => each.value), "");
    filter();
  });
addEventListener("pageshow", () => {
  menus.forEach((menu, i) => menu.value = history.state?.[i] ?? "");
  filter();
});
