// The page's data and filters. This script comes last, and starts the others.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const records = JSON.parse(byId("records").textContent);
const { classes } = data;
const SEVERITIES = ["error", "warning", "note"];

const selected = { classes: new Set(), codes: new Set() };
const frames = new Map();
let listed = records;
let minScore = data.minScore;
let tabStop = null;

const formatNumber = (value) => value.toLocaleString("en");
const counted = (value, one, many = `${one}s`) =>
  `${formatNumber(value)} ${value === 1 ? one : many}`;
const bySeverity = (a, b) => SEVERITIES.indexOf(a.severity) - SEVERITIES.indexOf(b.severity);
const allBoxes = records.flatMap((record) => record.boxes);
const hasTruth = allBoxes.some((box) => !box.predicted);
const hasPredictions = allBoxes.some((box) => box.predicted);

function swatch(colour) {
  const node = element("i", "swatch");
  node.style.background = colour;
  return node;
}

// The fix for a code is given once, under the last of its findings.
function findingLines(findings) {
  const last = new Map(findings.map((finding) => [finding.code, finding]));
  return findings.map((finding) => {
    const { severity, code, message } = finding;
    const line = element("p", `finding ${severity}`, message);
    if (code) line.prepend(element("b", "", code), " ");
    if (code && last.get(code) === finding) line.append(element("small", "", data.fixes[code]));
    return line;
  });
}

// Scores are float32, in which 0.7 is a little less than the slider's 0.7.
function passesScore(box) {
  return !(box.predicted && Math.fround(box.score) < Math.fround(minScore));
}

function displayOf(record) {
  const layers = [byId("show-truth").checked, byId("show-predictions").checked];
  return {
    boxes: record.boxes.filter((box) => layers[+box.predicted] && passesScore(box)),
    isDimmed: (box) => selected.classes.size > 0 && !selected.classes.has(box.class),
    masks: byId("show-masks").checked,
    labels: byId("show-labels").checked,
  };
}

function isListed(record, query) {
  if (!record.searchText.includes(query)) return false;
  const hasCode = record.findings.some(({ code }) => selected.codes.has(code));
  if (selected.codes.size && !hasCode) return false;
  if (!selected.classes.size || selected.classes.has(record.class)) return true;
  return displayOf(record).boxes.some((box) => selected.classes.has(box.class));
}

function refresh() {
  const query = byId("search").value.trim().toLowerCase();
  listed = records.filter((record) => {
    const isHidden = !isListed(record, query);
    if (record.card.hidden !== isHidden) record.card.hidden = isHidden;
    return !isHidden;
  });
  if (!listed.includes(tabStop)) moveTabStop(listed[0]);
  byId("filtered").hidden = !(query || selected.classes.size || selected.codes.size);
  byId("filtered-text").textContent =
    `Matching: ${formatNumber(listed.length)} of ${counted(records.length, "record")}.`;
  byId("score-value").textContent = minScore.toFixed(minScore === +minScore.toFixed(2) ? 2 : 3);
  countClasses();
  for (const [record, frame] of frames) if (!record.card.hidden) frame.paint(displayOf(record));
  viewer.refresh();
}

function countClasses() {
  const counts = classes.map(() => [0, 0]);
  for (const record of records) {
    if (record.class !== null) counts[record.class][0]++;
    for (const box of record.boxes) if (passesScore(box)) counts[box.class][+box.predicted]++;
  }
  const maxCount = counts.reduce((max, [truth, predicted]) => Math.max(max, truth + predicted), 1);
  classes.forEach(({ button }, index) => {
    const [truth, predicted] = counts[index];
    const shown = hasPredictions ? (hasTruth ? [truth, predicted] : [predicted]) : [truth];
    button.lastChild.textContent = shown.map(formatNumber).join(" / ");
    button.style.setProperty("--fraction", `${(100 * (truth + predicted)) / maxCount}%`);
  });
}

function filterButton(set, key, name, icon, count = "") {
  const button = element("button", "choice", icon, element("span", "name", name));
  button.append(element("span", "count", count));
  button.title = name;
  button.setAttribute("aria-pressed", false);
  button.onclick = () => {
    if (!set.delete(key)) set.add(key);
    button.setAttribute("aria-pressed", set.has(key));
    refresh();
  };
  return button;
}

function buildHeader() {
  document.title = byId("title").textContent = data.title;
  const predictions = allBoxes.filter((box) => box.predicted).length;
  const parts = [
    [records.length, "record"],
    [allBoxes.length - predictions, "box", "boxes"],
    [predictions, "prediction"],
    [classes.length, "class", "classes"],
  ];
  const phrases = parts.filter(([count]) => count).map((part) => counted(...part));
  byId("summary").textContent = phrases.join(" · ");
  byId("notices").append(...findingLines(data.notices));
}

function buildFilters() {
  const collator = new Intl.Collator("en", { numeric: true });
  classes.forEach((each, index) => {
    each.button = filterButton(selected.classes, index, each.name, swatch(each.colour));
  });
  for (const { button } of [...classes].sort((a, b) => collator.compare(a.name, b.name))) {
    byId("classes").append(button);
  }
  const columns = [hasTruth && "truth", "predicted"].filter(Boolean).join(" / ");
  byId("count-heading").textContent = hasPredictions ? columns : hasTruth ? "boxes" : "records";

  const codes = new Map();
  for (const record of records) {
    for (const { code, severity } of record.findings) {
      if (!codes.has(code)) codes.set(code, { code, severity, records: new Set() });
      codes.get(code).records.add(record);
    }
  }
  for (const each of [...codes.values()].sort(bySeverity)) {
    const icon = element("i", `swatch ${each.severity}`);
    const count = formatNumber(each.records.size);
    byId("findings").append(filterButton(selected.codes, each.code, each.code, icon, count));
  }
  if (!codes.size) byId("findings").append(element("p", "", "None in these records"));

  const hasMasks =
    allBoxes.some((box) => "mask" in box) || records.some((record) => "segmentation" in record);
  byId("findings-section").hidden = !codes.size && !data.isChecked;
  byId("classes-section").hidden = !classes.length;
  byId("score-control").hidden = !hasPredictions;
  byId("show-truth").parentNode.hidden = !hasTruth;
  byId("show-predictions").parentNode.hidden = !hasPredictions;
  byId("show-labels").parentNode.hidden = !hasTruth && !hasPredictions;
  byId("show-masks").parentNode.hidden = !hasMasks;
  byId("display").hidden = !hasTruth && !hasPredictions && !hasMasks;
  const scores = allBoxes.map((box) => box.score).filter(Number.isFinite);
  byId("score").max = Math.ceil(scores.reduce((max, score) => Math.max(max, score), 1));
  byId("score").value = minScore;

  const isNarrow = matchMedia("(max-width: 820px)");
  isNarrow.onchange = () => (byId("filters").open = !isNarrow.matches);
  isNarrow.onchange();
  byId("score").oninput = (event) => (minScore = event.target.valueAsNumber);
  byId("display").oninput = byId("search").oninput = refresh;
  byId("clear").onclick = () => {
    for (const set of Object.values(selected)) set.clear();
    for (const button of document.querySelectorAll(".choice")) {
      button.setAttribute("aria-pressed", false);
    }
    byId("search").value = "";
    refresh();
  };
}

function start() {
  for (const [order, record] of records.entries()) {
    record.order = order;
    for (const box of record.boxes) box.colour = classes[box.class].colour;
    const indexes = new Set([record.class, ...record.boxes.map((box) => box.class)]);
    const names = [...indexes].map((index) => classes[index]?.name);
    record.searchText = [record.title, ...names].join("\n").toLowerCase();
    record.findings.sort((a, b) => bySeverity(a, b) || a.code.localeCompare(b.code));
  }
  buildHeader();
  buildFilters();
  buildGrid();
  viewer.start();
  refresh();
  document.onkeydown = (event) => {
    if (event.defaultPrevented || byId("viewer").open || event.target.matches("input")) return;
    const hasNoFocus = event.target === document.body;
    if (event.key === "/") byId("search").focus();
    else if (hasNoFocus && ["ArrowLeft", "ArrowRight"].includes(event.key)) tabStop?.card.focus();
    else return;
    event.preventDefault();
  };
}

start();
