// What the user has chosen, and its copy in the URL. The controls only ever show this state.

const LAYERS = ["truth", "predictions", "masks", "labels", "marks"];
const NO_FILTERS = { search: "", where: [], classes: [], codes: [], outcomes: [], cell: null };

let state = stateFromUrl();

function stateFromUrl() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  const oneOf = (name, values) => values.find((value) => value === parameters.get(name));
  const integer = (name) =>
    (/^\d{1,15}$/.test(parameters.get(name)) ? +parameters.get(name) : null);
  const score = parseFloat(parameters.get("score"));
  const cell = [parameters.get("truth"), parameters.get("predicted")];
  return {
    search: parameters.get("search") ?? "",
    where: config.isServed ? parameters.getAll("where").filter(Boolean) : [],
    classes: parameters.getAll("class"),
    codes: parameters.getAll("finding"),
    outcomes: parameters.getAll("outcome").filter((name) => Object.hasOwn(OUTCOMES, name)),
    // A cell of the confusion matrix: the true and the predicted class. Null is the background.
    cell: cell.some((name) => name !== null) ? cell : null,
    score: Number.isFinite(score) ? config.thresholds[stepOf(score)] : config.minScore,
    hidden: parameters.getAll("hide").filter((layer) => LAYERS.includes(layer)),
    order: oneOf("order", ["source", "errors", "shuffle"]) ?? config.order,
    seed: integer("seed") ?? 0,
    showsSummary: parameters.get("view") === "summary",
    enlarged: integer("record"),
  };
}

function urlOf({ search, where, classes, codes, outcomes, cell, ...view }) {
  const parameters = [
    ["search", search || null],
    ...where.map((text) => ["where", text]),
    ...classes.map((name) => ["class", name]),
    ...codes.map((code) => ["finding", code]),
    ...outcomes.map((outcome) => ["outcome", outcome]),
    ["truth", cell?.[0] ?? null],
    ["predicted", cell?.[1] ?? null],
    ["score", view.score === config.minScore ? null : view.score],
    ...view.hidden.map((layer) => ["hide", layer]),
    ["order", view.order === config.order ? null : view.order],
    ["seed", view.order === "shuffle" ? view.seed : null],
    ["view", view.showsSummary ? "summary" : null],
    ["record", view.enlarged],
  ];
  const url = new URL(location.href);
  url.hash = new URLSearchParams(parameters.filter(([, value]) => value !== null));
  return url;
}

// Counts exist for a fixed list of score thresholds. A step is a position in that list.
function stepOf(score) {
  const distances = config.thresholds.map((threshold) => Math.abs(threshold - score));
  return distances.indexOf(Math.min(...distances));
}

const isShown = (layer) => !state.hidden.includes(layer);

function toggled(values, value) {
  return values.includes(value) ? values.filter((each) => each !== value) : [...values, value];
}

// The history has one entry for the enlarged view, right after the one for the grid behind it.
const address = {
  isGoingBack: false,

  start(onChange) {
    this.onChange = onChange;
    history.scrollRestoration = "manual";
    this.addEntryBehindEnlarged();
    onpopstate = () => {
      const [before, next] = [state, stateFromUrl()];
      const closesEnlarged = before.enlarged !== null && history.state?.isBehindEnlarged;
      // What was set in the enlarged view stays set.
      state = closesEnlarged ? { ...before, enlarged: null } : next;
      this.isGoingBack = false;
      if (closesEnlarged) this.save();
      this.addEntryBehindEnlarged();
      onChange(before, { isFromHistory: true });
    };
  },

  // A link to an enlarged record has no entry for its grid yet.
  addEntryBehindEnlarged() {
    if (state.enlarged === null || history.state?.isEnlarged) return;
    history.replaceState({ isBehindEnlarged: true }, "", urlOf({ ...state, enlarged: null }));
    history.pushState({ isEnlarged: true }, "", urlOf(state));
  },

  // Browsers limit how often the URL may change, so quick changes are saved at their end.
  change(changes, { addsEntry = false } = {}) {
    if (addsEntry && this.timer) this.save();
    const before = state;
    state = { ...state, ...changes };
    if (before.enlarged === null && state.enlarged !== null) this.addEntryBehindEnlarged();
    else if (addsEntry) history.pushState(null, "", urlOf(state));
    else if (performance.now() - (this.savedAt ?? -Infinity) > 400) this.save();
    else this.timer ||= setTimeout(() => this.save(), 400);
    this.onChange(before);
  },

  save() {
    clearTimeout(this.timer);
    Object.assign(this, { timer: null, savedAt: performance.now() });
    history.replaceState(history.state, "", urlOf(state));
  },

  closeEnlarged() {
    if (state.enlarged === null || this.isGoingBack) return;
    this.isGoingBack = true;
    history.back();
  },
};

// A filter leads to its records, and Back undoes it.
function setFilter(changes) {
  address.change({ showsSummary: false, ...changes }, { addsEntry: true });
}

// What decides which records are listed, and in which order. `viz/gallery/filters.py` has the rules.
function queryOf({ search, where, classes, codes, outcomes, cell, score, hidden, order, seed }) {
  const usesBoxes = Boolean(search.trim() || classes.length);
  const usesScore = usesBoxes || outcomes.length || cell || order === "errors";
  return {
    search: search.trim(),
    where,
    classes,
    codes,
    outcomes,
    cell,
    step: usesScore ? stepOf(score) : 0,
    hidden: usesBoxes ? ["truth", "predictions"].filter((layer) => hidden.includes(layer)) : [],
    order,
    seed: order === "shuffle" ? seed : 0,
  };
}
