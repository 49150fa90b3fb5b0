// The enlarged view: one record, with its findings and the numbers of each box.

const MOST_ROWS = 1000;

const viewer = {
  record: null,
  frame: null,
  picked: null,
  rows: new Map(),

  start() {
    const dialog = byId("viewer");
    byId("previous").onclick = () => this.step(-1);
    byId("next").onclick = () => this.step(1);
    byId("close").onclick = () => dialog.close();
    dialog.onclick = (event) => {
      if (event.target === dialog) dialog.close();
    };
    dialog.onkeydown = (event) => {
      if (event.target.type === "range") return;
      const next = stepFrom(this.record, event, { ArrowLeft: -1, ArrowRight: 1 });
      if (next) this.open(next);
    };
    dialog.onclose = () => {
      if (dialog.open) return;
      byId("display-home").append(byId("display"));
      this.record.card.focus();
      this.record = null;
    };
    const stage = byId("stage");
    stage.onpointermove = (event) => {
      const { left, top } = stage.getBoundingClientRect();
      this.pick(this.frame.boxAt(event.clientX - left, event.clientY - top));
    };
    stage.onpointerleave = byId("boxes").onmouseleave = () => this.pick(null);
    new ResizeObserver(() => {
      if (!dialog.open) return;
      this.frame.measure();
      this.paint();
    }).observe(stage);
  },

  step(by) {
    const next = listedFrom(this.record, by);
    if (next) this.open(next);
  },

  open(record) {
    if (!byId("viewer").open) {
      // The dialog covers the sidebar, so the slider and the layers come along.
      byId("viewer-display").append(byId("display"));
      byId("viewer").showModal();
    }
    Object.assign(this, { record, picked: null });
    this.frame = new Frame(byId("stage"), record, { isThumbnail: false });
    const named = classes[record.class];
    const about = [`${record.path}, record ${record.index}`, ...record.about];
    if (named) about.push(`Class: ${named.name}`);
    byId("viewer-title").textContent = record.title;
    byId("viewer-about").textContent = about.join("\n");
    byId("viewer-findings").replaceChildren(...findingLines(record.findings));
    this.refresh();
  },

  refresh() {
    const { record } = this;
    if (!record) return;
    const { boxes } = lookOf(record);
    const position = listed.indexOf(record) + 1;
    byId("viewer-position").textContent = position
      ? `${number(position)} / ${number(listed.length)}`
      : "";
    this.rows = new Map(boxes.slice(0, MOST_ROWS).map((box) => [box, this.rowOf(box)]));
    byId("boxes").tBodies[0].replaceChildren(...this.rows.values());
    byId("boxes").classList.toggle("scored", boxes.some((box) => "score" in box));
    byId("boxes").hidden = byId("boxes-heading").hidden = !boxes.length;
    const hidden = record.boxes.length - boxes.length;
    const remarks = [
      hidden && `${counted(hidden, "box", "boxes")} hidden by the settings above.`,
      boxes.length > MOST_ROWS && `The table has the first ${number(MOST_ROWS)} boxes.`,
    ];
    byId("viewer-hidden").textContent = remarks.filter(Boolean).join("\n");
    this.paint();
  },

  rowOf(box) {
    const fixed = (value, digits) =>
      Number.isFinite(value) && Math.abs(value) < 1e6 ? value.toFixed(digits) : String(value);
    const cell = (className, small, ...content) =>
      element("td", className, ...content, element("small", "", small));
    const kind = [box.predicted && "predicted", box.label && `id ${box.label}`, box.flaw];
    const row = element("tr", box.alarm || box.isReported ? "flawed" : "");
    row.append(
      cell("", "", box.number),
      cell("", kind.filter(Boolean).join(", "), swatch(box.colour), box.name),
      cell("score", "", "score" in box ? fixed(box.score, 3) : ""),
    );
    box.edges.forEach((edge, side) => {
      const pixels = this.record.size && edge * this.record.size[side % 2];
      const stored = cell("", Number.isFinite(pixels) ? fixed(pixels, 0) : "", fixed(edge, 4));
      stored.title = edge;
      row.append(stored);
    });
    row.onmouseenter = () => this.pick(box);
    return row;
  },

  pick(box) {
    if (box === this.picked || !this.record) return;
    this.rows.get(this.picked)?.classList.remove("picked");
    this.rows.get(box)?.classList.add("picked");
    this.picked = box;
    this.paint();
  },

  paint() {
    const look = lookOf(this.record);
    if (look.boxes.includes(this.picked)) look.isFaint = (box) => box !== this.picked;
    this.frame.paint(look);
  },
};
