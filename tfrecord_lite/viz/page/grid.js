// The grid. Only the cards near the window hold an image, so thousands of records stay fast.

function cardOf(record) {
  const category = classes[record.class];
  const caption = element("span", "caption", category ? swatch(category.colour) : "");
  caption.append(element("span", "name", category?.name ?? record.title));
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
  const aspect = median(records.map(({ canvasSize }) => canvasSize[0] / canvasSize[1]));
  const side = median(records.map(({ canvasSize }) => Math.max(...canvasSize)));
  grid.style.setProperty("--aspect", Math.max(0.75, Math.min(1.8, aspect)));
  grid.classList.toggle("small", side <= 128 && !hasTruth && !hasPredictions);

  const nearWindow = new IntersectionObserver(loadOrUnloadCards, { rootMargin: "400px" });
  for (const record of records) {
    record.card = grid.appendChild(cardOf(record));
    nearWindow.observe(record.card);
  }
  new ResizeObserver(() => {
    const shown = [...frames].filter(([record]) => !record.card.hidden);
    for (const [, frame] of shown) frame.measure();
    for (const [record, frame] of shown) frame.paint(displayOf(record));
  }).observe(grid);

  grid.onkeydown = (event) => {
    const columns = getComputedStyle(grid).gridTemplateColumns.split(" ").length;
    const steps = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns };
    recordForKey(event.target.record, event, steps)?.card.focus();
  };
}

function loadOrUnloadCards(entries) {
  for (const { target: card, isIntersecting } of entries) {
    if (isIntersecting) {
      frames.set(card.record, new Frame(card.firstChild, card.record, { isThumbnail: true }));
      frames.get(card.record).paint(displayOf(card.record));
    } else if (frames.delete(card.record)) {
      card.firstChild.replaceChildren();
    }
  }
}

// The record that a key press moves to. `steps` maps keys to offsets; Home and End always work.
function recordForKey(record, event, steps) {
  const step = { ...steps, Home: -Infinity, End: Infinity }[event.key];
  if (step === undefined || event.altKey || event.ctrlKey || event.metaKey) return undefined;
  event.preventDefault();
  return listedFrom(record, step);
}

// The listed record `step` positions from `record`, which the slider may have filtered out.
function listedFrom(record, step) {
  const ahead = listed.filter((other) => (other.order - record.order) * step > 0);
  if (step < 0) ahead.reverse();
  return ahead[Math.min(Math.abs(step), ahead.length) - 1];
}

// One card at a time is in the tab order, so that Tab leaves the grid.
function moveTabStop(record) {
  if (tabStop) tabStop.card.tabIndex = -1;
  tabStop = record;
  if (tabStop) tabStop.card.tabIndex = 0;
}
