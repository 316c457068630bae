// Show a part in its photo, let it be marked good or defective, and save the marks as COCO labels.
const dialog = document.querySelector("dialog");
const storageKey = `occlusion-anomaly ${data.id}`;
const keyOf = (photo, part) => JSON.stringify([photo.file, part.part]);
let marks = {}, queue = [], place = 0, zoomed = false, outlined = true, unsaved = false;
try { marks = JSON.parse(localStorage[storageKey] ?? "{}") } catch { /* a browser may refuse storage to a file */ }

function drawPhoto(index, chosen, onChoice) {
  const photo = data.photos[index], [x, y, width, height] = chosen?.bbox ?? [];
  const gap = photo.size[0] / 80, margin = Math.max(0.15 * Math.max(width, height), 3 * gap);
  const box = chosen && zoomed ? [x - margin, y - margin, width + 2 * margin, height + 2 * margin] : [0, 0, ...photo.size];
  const svg = svgElement("svg", { class: "photo", viewBox: box.join(" "), role: "img" });
  svgElement("use", { href: `#photo${index}` }, svg);
  const group = svgElement("g", { transform: "translate(.5 .5)", opacity: onChoice && !outlined ? 0 : 1 }, svg);
  for (const part of photo.parts) {
    const names = `${marks[keyOf(photo, part)]?.verdict ?? part.verdict} ${part == chosen ? "chosen" : ""}`;
    const path = svgElement("path", { d: part.outline, class: names, "data-number": part.part }, group);
    if (onChoice) path.addEventListener("click", () => onChoice(part));
    if (part.defect) svgElement("path", { d: part.defect, class: "defect" }, group);
  }
  if (chosen) svgElement("rect", { x: x - gap, y: y - gap, width: width + 2 * gap, height: height + 2 * gap }, svg);
  return svg;
}

function show() {
  const [index, part] = queue[place], photo = data.photos[index], mark = part && marks[keyOf(photo, part)];
  const text = [photo.name];
  if (part) {
    text.push(`part ${part.part}, ${part.category}: ${part.verdict}${part.reason ? ` (${part.reason})` : ""}`);
    text.push(`score ${part.anomaly_score.toFixed(2)}, ${Math.round(100 * part.visible_fraction)}% visible`);
  } else if (photo.parts.length) text.push("choose a part");
  if (mark) text.push(`you marked it ${mark.verdict}`);
  if (!photo.file) text.push("this frame was not kept, so it cannot be corrected");
  if (queue.length > 1) text.push(`${place + 1} of ${queue.length}`);
  document.getElementById("about").textContent = text.join(" · ");
  document.getElementById("view").replaceChildren(drawPhoto(index, part, other => open([[index, other]])));
  for (const button of all("[data-key=g], [data-key=d], [data-key=u]")) button.disabled = !(part && photo.file);
}

function open(targets, start = 0) {
  [queue, place] = [targets, start];
  if (!queue.length) return;
  show();
  if (!dialog.open) dialog.showModal();
}

function targetOf(card) {
  const index = Number(card.dataset.photo);
  return [index, data.photos[index].parts.find(part => part.part == card.dataset.part)];
}

function showMarks() {
  document.querySelector("#save span").textContent = Object.keys(marks).length;
  document.getElementById("save").disabled = !Object.keys(marks).length;
  for (const card of all(".part[data-photo]")) {
    const [index, part] = targetOf(card), mark = marks[keyOf(data.photos[index], part)];
    card.querySelector(".mark").textContent = mark ? `marked ${mark.verdict}` : "";
  }
}

// A mark holds all that its label needs, since a running report is written anew with other photos.
function mark(verdict) {
  const [index, part] = queue[place], photo = data.photos[index];
  if (!part || !photo.file) return;
  const { category, segmentation, visible_fraction } = part;
  if (verdict) marks[keyOf(photo, part)] = { verdict, file: photo.file, category, segmentation, visible_fraction };
  else delete marks[keyOf(photo, part)];
  unsaved = true;
  try { localStorage[storageKey] = JSON.stringify(marks); unsaved = false } catch { /* leaving the page then asks */ }
  showMarks();
  if (verdict) step(1);
}

const step = by => place = Math.max(0, Math.min(queue.length - 1, place + by));
const actions = {
  g: () => mark("good"), d: () => mark("defective"), u: () => mark(null), z: () => zoomed = !zoomed,
  o: () => outlined = !outlined, ArrowLeft: () => step(-1), ArrowRight: () => step(1), Escape: () => dialog.close(),
};
function act(key) {
  (actions[key] ?? actions[key.toLowerCase()])?.();
  show();
}

// Kept frames lie beside the page, wherever it has been moved.
const absolute = file => !file.startsWith("kept_frames/") ? file
  : decodeURIComponent(new URL(file, location).pathname).replace(/^\/(\w:)/, "$1");

function corrections() {
  const labels = Object.values(marks), files = [...new Set(labels.map(each => each.file))];
  const typeOf = each => each.verdict == "good" && !data.types.includes(each.category) ? data.types[0] : each.category;
  const names = [...new Set([...data.types, ...labels.map(typeOf)])];
  return {
    info: { description: "Corrections made in an occlusion-anomaly report; the masks are the model's" },
    images: files.map((file, i) => ({ id: i + 1, file_name: absolute(file) })),
    categories: names.map((name, i) => ({ id: i + 1, name })),
    annotations: labels.map((each, i) => ({
      id: i + 1, image_id: files.indexOf(each.file) + 1, category_id: names.indexOf(typeOf(each)) + 1,
      segmentation: each.segmentation, visible_fraction: each.visible_fraction, defective: each.verdict == "defective",
    })),
  };
}

for (const card of all("[data-photo]")) {
  if (card.matches(".image")) card.append(drawPhoto(Number(card.dataset.photo)));
  card.addEventListener("keydown", event => event.key == "Enter" && (event.preventDefault(), card.click()));
  card.addEventListener("click", event => {
    const number = event.target.dataset.number;
    if (card.matches(".image")) return open([targetOf({ dataset: { photo: card.dataset.photo, part: number } })]);
    const cards = all("[data-photo]:not([hidden])", card.parentElement);
    open(cards.map(targetOf), cards.indexOf(card));
  });
}
document.getElementById("review").addEventListener("click", () =>
  open(["unsure", "defective", "hidden"].flatMap(verdict => all(`.part.${verdict}[data-photo]:not([hidden])`)).map(targetOf)));
document.getElementById("save").addEventListener("click", () => {
  const href = URL.createObjectURL(new Blob([JSON.stringify(corrections())], { type: "application/json" }));
  Object.assign(document.createElement("a"), { href, download: "corrections.json" }).click();
  unsaved = false;
});
for (const button of all("[data-key]")) button.addEventListener("click", () => act(button.dataset.key));
addEventListener("keydown", event => dialog.open && !(event.ctrlKey || event.metaKey || event.altKey) && act(event.key));
addEventListener("beforeunload", event => unsaved && event.preventDefault());
showMarks();
