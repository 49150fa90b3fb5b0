// The header, the sidebar and the toolbar: they show the counts, and show and change the state.

const isNarrow = matchMedia("(max-width: 820px)");

// Buttons that turn a filter on and off. Each is made once, so it keeps the focus as counts change.
class Choices {
  buttons = new Map();

  constructor(id, field) {
    Object.assign(this, { node: byId(id), field });
  }

  // Each item has a `name`, `icon()`, `count` as text, and perhaps a `fraction` for its bar.
  show(items) {
    const wanted = items.map(({ name, icon, count, fraction = 0 }) => {
      if (!this.buttons.has(name)) this.buttons.set(name, this.buttonFor(name, icon()));
      const button = this.buttons.get(name);
      setText(button.lastChild, count);
      button.style.setProperty("--fraction", `${100 * fraction}%`);
      button.ariaPressed = state[this.field].includes(name);
      return button;
    });
    const keep = new Set(wanted);
    for (const button of [...this.node.children]) if (!keep.has(button)) button.remove();
    let next = this.node.firstChild;
    for (const button of wanted) {
      if (button === next) next = next.nextSibling;
      else this.node.insertBefore(button, next);
    }
  }

  buttonFor(name, icon) {
    const button = element("button", "choice", icon, element("span", "name", name));
    button.append(element("span", "count"));
    button.title = name;
    button.onclick = () => setFilter({ [this.field]: toggled(state[this.field], name) });
    return button;
  }
}

const controls = {
  classes: new Choices("classes", "classes"),
  findings: new Choices("findings", "codes"),
  outcomes: new Choices("outcomes", "outcomes"),

  start() {
    document.title = byId("title").textContent = config.title;
    isNarrow.onchange = () => (byId("filters").open = !isNarrow.matches);
    isNarrow.onchange();
    byId("where-form").hidden = !config.isServed;

    const search = byId("search");
    // One search is one entry in the history, however many letters it has.
    let stateAfterTyping = null;
    search.oninput = () => {
      const addsEntry = state !== stateAfterTyping;
      address.change({ search: search.value, showsSummary: false }, { addsEntry });
      stateAfterTyping = state;
    };
    search.onkeydown = async (event) => {
      if (!["Enter", "ArrowDown"].includes(event.key) || event.isComposing) return;
      event.preventDefault();
      const searched = state;
      await updates.running;
      // Without results, or after more typing, the focus stays in the field.
      if (!listing.count || state !== searched) return;
      stateAfterTyping = null;
      goToResults();
    };
    onSubmit("where-form", () => this.addCondition(byId("where")));
    byId("score").oninput = ({ target }) =>
      address.change({ score: config.thresholds[stepOf(target.valueAsNumber)] });
    for (const layer of LAYERS) {
      byId(`show-${layer}`).oninput = () =>
        address.change({ hidden: toggled(state.hidden, layer) });
    }

    byId("skip").onclick = goToResults;
    byId("show-records").onclick = () => setFilter({});
    byId("show-summary").onclick = () => setFilter({ showsSummary: true });
    const shuffle = () => setFilter({ order: "shuffle", seed: Math.floor(Math.random() * 1e6) });
    byId("shuffle").onclick = shuffle;
    byId("order").onchange = ({ target }) =>
      target.value === "shuffle" ? shuffle() : setFilter({ order: target.value });
    byId("jump").oninput = ({ target }) => target.setCustomValidity("");
    onSubmit("jump-form", () => this.jump(byId("jump")));
    byId("clear").onclick = () => {
      setFilter(NO_FILTERS);
      goToResults();
    };
  },

  // A condition that was refused is replaced by the next one.
  addCondition(input) {
    const text = input.value.trim();
    if (!text) return;
    const kept = listing.problem ? state.where.slice(0, -1) : state.where;
    input.value = "";
    setFilter({ where: [...new Set([...kept, text])] });
  },

  jump(input) {
    const digits = input.value.replace(/[#,\s_]/g, "");
    if (/^\d{1,15}$/.test(digits)) {
      input.value = "";
      address.change({ enlarged: Number(digits) });
    } else {
      input.setCustomValidity("Enter a record's number, such as 12.");
      input.reportValidity();
    }
  },

  showState() {
    if (byId("search").value !== state.search) byId("search").value = state.search;
    const { score } = state;
    byId("score").value = score;
    setText(byId("score-value"), score === +score.toFixed(2) ? score.toFixed(2) : String(score));
    for (const layer of LAYERS) byId(`show-${layer}`).checked = isShown(layer);
    byId("order").value = state.order;
    byId("show-records").ariaPressed = !state.showsSummary;
    byId("show-summary").ariaPressed = state.showsSummary;
    byId("records").hidden = byId("list-controls").hidden = state.showsSummary;
    byId("summary").hidden = !state.showsSummary;
    if (JSON.stringify(this.chips()) !== this.shownChips) this.showChips();
    byId("filtered").hidden = state.showsSummary || !byId("chips").children.length;
  },

  // For each filter in use: its text, and the change that removes it.
  chips() {
    const { search, cell } = state;
    const chosen = ["where", "outcomes", "codes", "classes"].flatMap((field) =>
      state[field].map((name) => [name, { [field]: toggled(state[field], name) }]),
    );
    return [
      search.trim() && [`“${search.trim()}”`, { search: "" }],
      cell && [describeCell(...cell), { cell: null }],
      ...chosen,
    ].filter(Boolean);
  },

  showChips() {
    this.shownChips = JSON.stringify(this.chips());
    const buttons = this.chips().map(([text, removal]) => {
      const button = element("button", "chip", text);
      button.ariaLabel = `Remove the filter ${text}`;
      button.onclick = () => {
        setFilter(removal);
        goToResults();
      };
      return button;
    });
    byId("chips").replaceChildren(...buttons);
  },

  showListing() {
    const { count, isPartial, problem } = listing;
    const total = counted(overview.records, "record");
    const soFar = isPartial ? " so far" : "";
    setText(byId("filtered-text"), `Matching${soFar}: ${formatNumber(count)} of ${total}`);
    byId("empty").hidden = count > 0 || Boolean(problem);
    setText(byId("empty"), isPartial ? "Reading…" : "No record matches.");
    showText("problem", problem);
    // A refused condition goes back into the field, to be corrected.
    if (problem && problem !== this.problem) byId("where").value ||= state.where.at(-1);
    this.problem = problem;
  },

  showOverview() {
    const { records, boxes, predictions, classes, isRead, isComplete } = overview;
    const totals = [
      [boxes, "box", "boxes"],
      [predictions, "prediction"],
      [classes.length, "class", "classes"],
    ].filter(([count]) => count);
    const phrases = [[records, "record"], ...totals].map((total) => counted(...total));
    if (!isRead) phrases[0] = `at least ${phrases[0]}`;
    if (!isComplete && totals.length) phrases[1] = `so far ${phrases[1]}`;
    const parts = phrases.flatMap((phrase) => [" · ", element("span", "", phrase)]);
    byId("totals").replaceChildren(...parts.slice(1));
    setText(byId("no-findings"), isComplete ? "None in these records" : "None so far");
    const chosen = overview.codes.filter(({ code }) => state.codes.includes(code));
    const notices = [
      ...overview.notices,
      ...chosen.map((each) => ({ ...each, message: `in ${counted(each.records, "record")}` })),
    ];
    const shown = JSON.stringify([notices, overview.commands]);
    if (shown !== this.shownNotices) byId("notices").replaceChildren(...findingLines(notices));
    this.shownNotices = shown;
    this.showSettings();
    this.showCounts();
  },

  // Only the settings that this data has a use for.
  showSettings() {
    const { boxes, predictions, hasMasks, isScored, maxScore } = overview;
    const labels = boxes || predictions;
    const uses = { truth: boxes, predictions, masks: hasMasks, labels, marks: isScored };
    for (const layer of LAYERS) byId(`show-${layer}`).parentNode.hidden = !uses[layer];
    byId("display").hidden = !Object.values(uses).some(Boolean);
    byId("score-control").hidden = !predictions;
    const [max, step] = maxScore <= 1 ? [1, 0.01] : maxScore <= 10 ? [10, 0.1] : [100, 1];
    Object.assign(byId("score"), { max, step, value: state.score });
    byId("order").querySelector("[value=errors]").hidden = !isScored;
  },

  showCounts() {
    const { boxes, predictions, classes, codes, counts, isScored, isChecked } = overview;
    const predicted = new Map(counts.predicted);
    const columns = (each) => [
      ...(boxes ? [each.boxes || each.images] : predictions ? [] : [each.images]),
      ...(predictions ? [predicted.get(each.name) ?? 0] : []),
    ];
    const largest = Math.max(1, ...classes.map((each) => sum(columns(each))));
    this.classes.show(
      [...classes].sort((a, b) => byName(a.name, b.name)).map((each) => ({
        name: each.name,
        icon: () => swatch(each.colour),
        count: columns(each).map(formatNumber).join(" / "),
        fraction: sum(columns(each)) / largest,
      })),
    );
    const unit = classes.some((each) => each.images && !each.boxes) ? "boxes, or records" : "boxes";
    const heading = boxes ? [unit, "truth / predicted"] : ["records", "predicted"];
    setText(byId("count-heading"), heading[predictions ? 1 : 0]);
    this.findings.show(
      [...codes].sort(bySeverity).map(({ code, severity, records }) => ({
        name: code,
        icon: () => element("i", `swatch ${severity}`),
        count: formatNumber(records),
      })),
    );
    this.outcomes.show(
      Object.entries(countOutcomes(counts.cells)).map(([name, count]) => ({
        name,
        icon: () => outcomeIcon(name),
        count: formatNumber(count),
      })),
    );
    byId("no-findings").hidden = codes.length > 0;
    byId("classes").parentNode.hidden = !classes.length;
    byId("findings").parentNode.hidden = !codes.length && !isChecked;
    byId("outcomes").parentNode.hidden = !isScored;
  },
};

function onSubmit(id, action) {
  byId(id).onsubmit = (event) => {
    event.preventDefault();
    action();
  };
}
