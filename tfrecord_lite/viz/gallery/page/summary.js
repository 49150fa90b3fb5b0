// The summary panel: plots of what `stats` and `evaluate` give, for all the gallery's records.

const MAX_SUMMARY_CLASSES = 40;
const MAX_MISTAKES = 10;
// Room for both classes of every confusion that is listed.
const MAX_MATRIX_CLASSES = 2 * MAX_MISTAKES;
const HISTOGRAM_TITLES = {
  box_sizes: ["Box size", "√(width × height), in pixels"],
  relative_box_sizes: ["Relative box size", "in % of the image's"],
  box_aspect_ratios: ["Box shape", "width / height"],
  boxes_per_image: ["Boxes per image", "records"],
  image_sizes: ["Image size", "longer side, in pixels"],
};

const ratio = (part, rest) => (part + rest ? part / (part + rest) : null);
const formatRatio = (value) => (value === null ? "–" : value.toFixed(3));

function describeCell(truth, predicted) {
  if (truth === predicted) return `${truth} found`;
  if (truth === null) return `background taken for ${predicted}`;
  return predicted === null ? `${truth} not detected` : `${truth} taken for ${predicted}`;
}

function showSummary() {
  const { isScored, isComplete, counted: done, classes, histograms } = overview;
  const scope = isComplete ? "all" : "the first";
  const note = `For ${scope} ${counted(done, "record")}, whatever the filters.`;
  const panels = [
    ...(isScored ? [curvePanel(), classScoresPanel(), ...mistakePanels(), matrixPanel()] : []),
    classes.some((each) => each.images) && balancePanel(),
    ...Object.keys(HISTOGRAM_TITLES).map((name) => histogramPanel(name, histograms[name] ?? [])),
  ];
  const summary = byId("summary");
  const next = element("div", "", element("p", "muted", note));
  next.append(element("div", "panels", ...panels.filter(Boolean)));
  if (summary.firstChild?.isEqualNode(next)) return;
  // New counts must not take the focus away, nor scroll the matrix back.
  const focused = summary.contains(document.activeElement) && document.activeElement.dataset.filter;
  const scrollLeft = summary.querySelector(".scroller")?.scrollLeft ?? 0;
  summary.replaceChildren(next);
  summary.querySelector(".scroller")?.scrollTo(scrollLeft, 0);
  const buttons = [...summary.querySelectorAll("button")];
  buttons.find((button) => button.dataset.filter === focused)?.focus({ preventScroll: true });
}

function panel(id, title, subtitle, ...content) {
  const heading = element("h2", "", title, element("span", "", subtitle));
  return Object.assign(element("section", "panel", heading, ...content), { id });
}

function filterButton(className, filter, ...content) {
  const button = element("button", className, ...content);
  button.dataset.filter = JSON.stringify([className, filter]);
  button.onclick = () => {
    setFilter({ ...NO_FILTERS, ...filter });
    goToResults();
  };
  return button;
}

function bar(fraction, text, colour = "var(--accent)") {
  const fill = element("i", "");
  Object.assign(fill.style, { width: `${100 * fraction}%`, background: colour });
  return element("span", "bar", element("span", "track", fill), element("span", "value", text));
}

// Each row has a `label` and a `count`, and may have a `colour` and a `filter`.
function barChart(rows) {
  const largest = Math.max(1, ...rows.map((row) => row.count));
  const chart = element("div", "bars");
  chart.style.setProperty("--digits", formatNumber(largest).length);
  for (const { label, count, colour, filter } of rows) {
    const value = bar(count / largest, formatNumber(count), colour);
    const parts = [element("span", "label", label), value];
    chart.append(filter ? filterButton("row", filter, ...parts) : element("div", "row", ...parts));
  }
  return chart;
}

function remark(shown, total, which) {
  const text = `The ${shown} ${which}, of ${formatNumber(total)} classes.`;
  return total > shown ? element("p", "muted", text) : "";
}

function balancePanel() {
  const unit = overview.boxes ? "boxes" : "images";
  const unused = overview.unusedClasses.map((name) => ({ name, [unit]: 0 }));
  const classes = [...overview.classes, ...unused].sort((a, b) => b[unit] - a[unit]);
  const half = MAX_SUMMARY_CLASSES / 2;
  const shown = classes.filter((_, rank) => rank < half || rank >= classes.length - half);
  const rows = shown.map(({ name, colour, [unit]: count }) => {
    return { label: name, count, colour, filter: { classes: [name] } };
  });
  const note = remark(shown.length, classes.length, "most and least frequent");
  return panel("balance", "Class balance", unit, barChart(rows), note);
}

function histogramPanel(name, bins) {
  const used = bins.map(([, count]) => count > 0);
  if (!used.includes(true) || (name === "boxes_per_image" && !overview.boxes)) return null;
  const shown = bins.slice(used.indexOf(true), used.lastIndexOf(true) + 1);
  const chart = barChart(shown.map(([label, count]) => ({ label, count })));
  return panel(name, ...HISTOGRAM_TITLES[name], chart);
}

function curvePanel() {
  const [left, top, width, height] = [40, 10, 300, 170];
  const place = (recall, precision) => [left + recall * width, top + (1 - precision) * height];
  const text = (x, y, anchor, content) =>
    svgElement("text", { x, y, "text-anchor": anchor }, content);
  const plot = svgElement("svg", { class: "plot", viewBox: "0 0 352 214", role: "img" });
  plot.ariaLabel = "Precision against recall, for every minimum score";
  for (const tick of [0, 0.25, 0.5, 0.75, 1]) {
    const [x, y] = place(tick, tick);
    const d = `M${left} ${y}h${width}M${x} ${top}v${height}`;
    plot.append(svgElement("path", { class: "gridline", d }));
    if (tick % 0.5 === 0) {
      plot.append(text(left - 6, y + 4, "end", tick), text(x, top + height + 15, "middle", tick));
    }
  }
  const axisTitle = text(-top - height / 2, 10, "middle", "precision");
  axisTitle.setAttribute("transform", "rotate(-90)");
  plot.append(axisTitle, text(left + width / 2, 210, "middle", "recall"));
  const points = overview.curve
    .filter(([correct, wrong]) => correct + wrong)
    .map(([correct, wrong, missed]) => place(ratio(correct, missed) ?? 0, ratio(correct, wrong)));
  plot.append(svgElement("polyline", { class: "curve", points: points.join(" ") }));
  const counts = countOutcomes(overview.counts.cells);
  const precision = ratio(counts.correct, counts.false);
  const recall = ratio(counts.correct, counts.missed);
  if (precision !== null) {
    const [cx, cy] = place(recall ?? 0, precision);
    plot.append(svgElement("circle", { cx, cy, r: 5 }));
  }
  const figure = (name, value) => element("span", "", element("b", "", formatRatio(value)), name);
  const figures = element("p", "figures", figure(" precision", precision));
  figures.append(figure(" recall", recall));
  return panel("curve", "Precision and recall", `at score ${state.score}`, figures, plot);
}

// Each class's outcomes, for the classes with the most errors, in order of name.
// The classes in `kept` are among them, however few their errors.
function worstClasses(limit, kept = []) {
  const classes = new Map();
  for (const [truth, predicted, count] of overview.counts.cells) {
    for (const [outcome, name] of outcomesOfCell(truth, predicted)) {
      if (!classes.has(name)) classes.set(name, { name, correct: 0, false: 0, missed: 0 });
      classes.get(name)[outcome] += count;
    }
  }
  const worst = [...classes.values()].sort((a, b) => b.false + b.missed - a.false - a.missed);
  worst.sort((a, b) => kept.includes(b.name) - kept.includes(a.name));
  const shown = worst.slice(0, limit).sort((a, b) => byName(a.name, b.name));
  const which = kept.length ? "most confused or with the most errors" : "with the most errors";
  return [shown, remark(limit, classes.size, which)];
}

function classScoresPanel() {
  const [classes, note] = worstClasses(MAX_SUMMARY_CLASSES);
  const titles = ["", "precision", "recall"].map((title) => element("span", "", title));
  const chart = element("div", "bars two", element("div", "row muted", ...titles));
  for (const { name, correct, false: wrong, missed } of classes) {
    const values = [ratio(correct, wrong), ratio(correct, missed)];
    const bars = values.map((value) => bar(value ?? 0, formatRatio(value)));
    chart.append(filterButton("row", { classes: [name] }, element("span", "label", name), ...bars));
  }
  return panel("class-scores", "By class", `at score ${state.score}`, chart, note);
}

function matrixPanel() {
  const confused = mostConfused().slice(0, MAX_MISTAKES).flatMap((cell) => cell.slice(0, 2));
  const [classes, note] = worstClasses(MAX_MATRIX_CLASSES, confused);
  const names = [...classes.map(({ name }) => name), null];
  const { cells } = overview.counts;
  const counts = new Map(cells.map((cell) => [JSON.stringify(cell.slice(0, 2)), cell[2]]));
  const heading = (scope, name) => {
    const label = element("span", name === null ? "muted" : "", name ?? "background");
    return Object.assign(element("th", "", label), { scope });
  };
  const table = element("table", "matrix");
  table.append(element("tr", "", element("td", ""), ...names.map((name) => heading("col", name))));
  for (const truth of names) {
    const total = sum(cells.filter(([name]) => name === truth).map((cell) => cell[2]));
    const row = table.appendChild(element("tr", "", heading("row", truth)));
    for (const predicted of names) {
      const count = counts.get(JSON.stringify([truth, predicted]));
      row.append(element("td", "", count ? matrixCell(truth, predicted, count, total) : ""));
    }
  }
  const scroller = element("div", "scroller", table);
  const subtitle = "rows: truth, columns: predicted";
  const hint = element("p", "muted", "Choose a cell to see its records.");
  const section = panel("confusion", "Confusion matrix", subtitle, scroller, hint, note);
  section.classList.toggle("wide", names.length > 7);
  return section;
}

function matrixCell(truth, predicted, count, rowTotal) {
  const kind = truth === predicted ? "right" : "wrong";
  const button = filterButton(kind, { cell: [truth, predicted] }, formatNumber(count));
  button.style.setProperty("--strength", 0.14 + 0.46 * Math.sqrt(count / rowTotal));
  button.title = button.ariaLabel = `${describeCell(truth, predicted)}: ${formatNumber(count)}`;
  return button;
}

function mostConfused() {
  return overview.counts.cells.slice(0, overview.counts.confusions);
}

// Confusions have their own list, as there are often far more misses.
function mistakePanels() {
  const others = overview.counts.cells.filter((cell) => cell.includes(null));
  const lists = [
    ["confused", "Most confused classes", mostConfused()],
    ["mistakes", "Most frequent other mistakes", others.sort((a, b) => b[2] - a[2])],
  ];
  return lists.map(([id, title, cells]) => {
    const rows = cells.slice(0, MAX_MISTAKES).map(([truth, predicted, count]) => {
      const label = describeCell(truth, predicted);
      return { label, count, colour: "var(--error)", filter: { cell: [truth, predicted] } };
    });
    const total = cells.length;
    const part = total > rows.length ? `, top ${rows.length} of ${formatNumber(total)}` : "";
    return rows.length && panel(id, title, `boxes${part}`, barChart(rows));
  });
}
