// The enlarged view: one record, with its findings and the coordinates of each box.

const MAX_ROWS = 1000;

const viewer = {
  record: null,
  frame: null,
  highlighted: null,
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
      const next = recordForKey(this.record, event, { ArrowLeft: -1, ArrowRight: 1 });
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
      this.highlight(this.frame.boxAt(event.clientX - left, event.clientY - top));
    };
    stage.onpointerleave = byId("boxes").onmouseleave = () => this.highlight(null);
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
      // The dialog covers the sidebar, so the slider and the checkboxes move into it.
      byId("viewer-display").append(byId("display"));
      byId("viewer").showModal();
    }
    Object.assign(this, { record, highlighted: null });
    this.frame = new Frame(byId("stage"), record, { isThumbnail: false });
    const category = classes[record.class];
    const details = [`${record.path}, record ${record.index}`, ...record.details];
    if (category) details.push(`Class: ${category.name}`);
    byId("viewer-title").textContent = record.title;
    byId("viewer-details").textContent = details.join("\n");
    byId("viewer-findings").replaceChildren(...findingLines(record.findings));
    this.refresh();
  },

  refresh() {
    const { record } = this;
    if (!record) return;
    const { boxes } = displayOf(record);
    const position = listed.indexOf(record) + 1;
    byId("viewer-position").textContent = position
      ? `${formatNumber(position)} / ${formatNumber(listed.length)}`
      : "";
    this.rows = new Map(boxes.slice(0, MAX_ROWS).map((box) => [box, this.rowOf(box)]));
    byId("boxes").tBodies[0].replaceChildren(...this.rows.values());
    byId("boxes").classList.toggle("scored", boxes.some((box) => "score" in box));
    byId("boxes").hidden = byId("boxes-heading").hidden = !boxes.length;
    const hidden = record.boxes.length - boxes.length;
    const remarks = [
      hidden && `${counted(hidden, "box", "boxes")} hidden by the settings above.`,
      boxes.length > MAX_ROWS && `The table shows the first ${formatNumber(MAX_ROWS)} boxes.`,
    ];
    byId("viewer-hidden").textContent = remarks.filter(Boolean).join("\n");
    this.paint();
  },

  rowOf(box) {
    const fixed = (value, digits) =>
      Number.isFinite(value) && Math.abs(value) < 1e6 ? value.toFixed(digits) : String(value);
    const cell = (className, small, ...content) =>
      element("td", className, ...content, element("small", "", small));
    const kind = [box.predicted && "predicted", box.label && `id ${box.label}`, box.edgeError];
    const row = element("tr", box.hasError || box.hasFinding ? "faulty" : "");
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
    row.onmouseenter = () => this.highlight(box);
    return row;
  },

  highlight(box) {
    if (box === this.highlighted || !this.record) return;
    this.rows.get(this.highlighted)?.classList.remove("highlighted");
    this.rows.get(box)?.classList.add("highlighted");
    this.highlighted = box;
    this.paint();
  },

  paint() {
    const display = displayOf(this.record);
    if (display.boxes.includes(this.highlighted)) {
      display.isDimmed = (box) => box !== this.highlighted;
    }
    this.frame.paint(display);
  },
};
