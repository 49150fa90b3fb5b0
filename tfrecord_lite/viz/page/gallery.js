// The grid and its filters. Only the cards near the window hold a picture, so thousands stay quick.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const records = JSON.parse(byId("records").textContent);
const { classes } = data;
const SEVERITIES = ["error", "warning", "note"];

const chosen = { classes: new Set(), codes: new Set() };
const frames = new Map();
let listed = records;
let minScore = data.minScore;
let tabStop = null;

const number = (value) => value.toLocaleString("en");
const counted = (value, one, many = `${one}s`) => `${number(value)} ${value === 1 ? one : many}`;
const bySeverity = (a, b) => SEVERITIES.indexOf(a.severity) - SEVERITIES.indexOf(b.severity);
const anyBox = (test) => records.some((record) => record.boxes.some(test));
const hasTruth = anyBox((box) => !box.predicted);
const hasPredictions = anyBox((box) => box.predicted);

function swatch(colour) {
  const made = element("i", "swatch");
  made.style.background = colour;
  return made;
}

// The fix for a code is given once, under the last of its findings.
function findingLines(findings) {
  const last = new Map(findings.map((finding) => [finding.code, finding]));
  return findings.map((finding) => {
    const { severity, code, message } = finding;
    const line = element("p", `finding ${severity}`, code ? element("b", "", code) : "", " ", message);
    if (code && last.get(code) === finding) line.append(element("small", "", data.fixes[code]));
    return line;
  });
}

// Scores are float32, in which 0.7 is a little less than the slider's 0.7.
function passesScore(box) {
  return !(box.predicted && Math.fround(box.score) < Math.fround(minScore));
}

function lookOf(record) {
  const layers = [byId("show-truth").checked, byId("show-predictions").checked];
  return {
    boxes: record.boxes.filter((box) => layers[+box.predicted] && passesScore(box)),
    isFaint: (box) => chosen.classes.size > 0 && !chosen.classes.has(box.class),
    masks: byId("show-masks").checked,
    labels: byId("show-labels").checked,
  };
}

function isListed(record, query) {
  if (!record.searchText.includes(query)) return false;
  if (chosen.codes.size && !record.findings.some(({ code }) => chosen.codes.has(code))) return false;
  if (!chosen.classes.size || chosen.classes.has(record.class)) return true;
  return lookOf(record).boxes.some((box) => chosen.classes.has(box.class));
}

function refresh() {
  const query = byId("search").value.trim().toLowerCase();
  listed = records.filter((record) => {
    const isHidden = !isListed(record, query);
    if (record.card.hidden !== isHidden) record.card.hidden = isHidden;
    return !isHidden;
  });
  if (!listed.includes(tabStop)) moveTabStop(listed[0]);
  byId("filtered").hidden = !(query || chosen.classes.size || chosen.codes.size);
  byId("filtered-text").textContent =
    `Matching: ${number(listed.length)} of ${counted(records.length, "record")}.`;
  byId("score-value").textContent = minScore.toFixed(minScore === +minScore.toFixed(2) ? 2 : 3);
  countClasses();
  for (const [record, frame] of frames) if (!record.card.hidden) frame.paint(lookOf(record));
  viewer.refresh();
}

function countClasses() {
  const counts = classes.map(() => [0, 0]);
  for (const record of records) {
    if (record.class !== null) counts[record.class][0]++;
    for (const box of record.boxes) if (passesScore(box)) counts[box.class][+box.predicted]++;
  }
  const most = counts.reduce((most, [truth, predicted]) => Math.max(most, truth + predicted), 1);
  classes.forEach(({ button }, index) => {
    const [truth, predicted] = counts[index];
    const shown = hasPredictions ? (hasTruth ? [truth, predicted] : [predicted]) : [truth];
    button.lastChild.textContent = shown.map(number).join(" / ");
    button.style.setProperty("--share", `${(100 * (truth + predicted)) / most}%`);
  });
}

function choice(set, key, name, mark, count = "") {
  const button = element("button", "choice", mark, element("span", "name", name));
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
  const boxes = records.flatMap((record) => record.boxes);
  const predictions = boxes.filter((box) => box.predicted).length;
  const parts = [
    [records.length, "record"],
    [boxes.length - predictions, "box", "boxes"],
    [predictions, "prediction"],
    [classes.length, "class", "classes"],
  ];
  const said = parts.filter(([count]) => count).map((part) => counted(...part));
  byId("summary").textContent = said.join(" · ");
  byId("notices").append(...findingLines(data.notices));
}

function buildFilters() {
  const collator = new Intl.Collator("en", { numeric: true });
  classes.forEach((each, index) => {
    each.button = choice(chosen.classes, index, each.name, swatch(each.colour));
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
    const mark = element("i", `swatch ${each.severity}`);
    byId("findings").append(choice(chosen.codes, each.code, each.code, mark, number(each.records.size)));
  }
  if (!codes.size) byId("findings").append(element("p", "", "None in these records"));

  const hasMasks = anyBox((box) => "mask" in box) || records.some((r) => "segmentation" in r);
  byId("findings-section").hidden = !codes.size && !data.isChecked;
  byId("classes-section").hidden = !classes.length;
  byId("score-control").hidden = !hasPredictions;
  byId("show-truth").parentNode.hidden = !hasTruth;
  byId("show-predictions").parentNode.hidden = !hasPredictions;
  byId("show-labels").parentNode.hidden = !hasTruth && !hasPredictions;
  byId("show-masks").parentNode.hidden = !hasMasks;
  byId("display").hidden = !hasTruth && !hasPredictions && !hasMasks;
  byId("score").max = records.reduce((most, r) => Math.max(most, r.topScore), 1);
  byId("score").value = minScore;

  const isNarrow = matchMedia("(max-width: 820px)");
  isNarrow.onchange = () => (byId("filters").open = !isNarrow.matches);
  isNarrow.onchange();
  byId("score").oninput = (event) => (minScore = event.target.valueAsNumber);
  byId("display").oninput = byId("search").oninput = refresh;
  byId("clear").onclick = () => {
    for (const set of Object.values(chosen)) set.clear();
    for (const button of document.querySelectorAll(".choice")) {
      button.setAttribute("aria-pressed", false);
    }
    byId("search").value = "";
    refresh();
  };
}

function cardOf(record) {
  const named = classes[record.class];
  const caption = element("span", "caption", named ? swatch(named.colour) : "");
  caption.append(element("span", "name", named?.name ?? record.title));
  const [worst] = record.findings;
  if (worst) caption.append(element("span", `badge name ${worst.severity}`, worst.code));
  caption.append(element("span", "number", `#${record.index}`));
  const card = element("button", "card", element("span", "frame"), caption);
  Object.assign(card, { record, title: record.title, tabIndex: -1 });
  card.onclick = () => viewer.open(record);
  card.onfocus = () => moveTabStop(record);
  return card;
}

function buildGrid() {
  const grid = byId("grid");
  const median = (values) => values.sort((a, b) => a - b)[values.length >> 1];
  const aspect = median(records.map(({ canvas }) => canvas[0] / canvas[1]));
  const side = median(records.map(({ canvas }) => Math.max(...canvas)));
  grid.style.setProperty("--aspect", Math.max(0.75, Math.min(1.8, aspect)));
  grid.classList.toggle("small", side <= 128 && !hasTruth && !hasPredictions);

  const nearWindow = new IntersectionObserver(fillOrEmpty, { rootMargin: "400px" });
  for (const record of records) {
    record.card = grid.appendChild(cardOf(record));
    nearWindow.observe(record.card);
  }
  new ResizeObserver(() => {
    const shown = [...frames].filter(([record]) => !record.card.hidden);
    for (const [, frame] of shown) frame.measure();
    for (const [record, frame] of shown) frame.paint(lookOf(record));
  }).observe(grid);

  grid.onkeydown = (event) => {
    const columns = getComputedStyle(grid).gridTemplateColumns.split(" ").length;
    const steps = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns };
    stepFrom(event.target.record, event, steps)?.card.focus();
  };
}

function fillOrEmpty(entries) {
  for (const { target: card, isIntersecting } of entries) {
    if (isIntersecting) {
      frames.set(card.record, new Frame(card.firstChild, card.record, { isThumbnail: true }));
      frames.get(card.record).paint(lookOf(card.record));
    } else if (frames.delete(card.record)) {
      card.firstChild.replaceChildren();
    }
  }
}

// The record that a key leads to, if it is one of `steps`, Home or End.
function stepFrom(record, event, steps) {
  const step = { ...steps, Home: -Infinity, End: Infinity }[event.key];
  if (step === undefined || event.altKey || event.ctrlKey || event.metaKey) return undefined;
  event.preventDefault();
  return listed[Math.max(0, Math.min(listed.length - 1, listed.indexOf(record) + step))];
}

// One card at a time is in the tab order, so that Tab leaves the grid.
function moveTabStop(record) {
  if (tabStop) tabStop.card.tabIndex = -1;
  tabStop = record;
  if (tabStop) tabStop.card.tabIndex = 0;
}

function start() {
  for (const record of records) {
    for (const box of record.boxes) box.colour = classes[box.class].colour;
    const indexes = new Set([record.class, ...record.boxes.map((box) => box.class)]);
    const names = [...indexes].map((index) => classes[index]?.name);
    record.searchText = [record.title, ...names].join("\n").toLowerCase();
    record.findings.sort((a, b) => bySeverity(a, b) || a.code.localeCompare(b.code));
    const scores = record.boxes.map((box) => box.score).filter(Number.isFinite);
    record.topScore = scores.reduce((most, score) => Math.max(most, Math.ceil(score)), 1);
  }
  buildHeader();
  buildFilters();
  buildGrid();
  viewer.start();
  refresh();
  document.onkeydown = (event) => {
    if (event.defaultPrevented || byId("viewer").open || event.target.matches("input")) return;
    const isAtRest = event.target === document.body;
    if (event.key === "/") byId("search").focus();
    else if (isAtRest && ["ArrowLeft", "ArrowRight"].includes(event.key)) tabStop?.card.focus();
    else return;
    event.preventDefault();
  };
}

start();
