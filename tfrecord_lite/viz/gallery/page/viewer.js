// The enlarged view: one record, with its findings and the coordinates of each box.

const ROWS_AT_ONCE = 1000;
const MIN_DRAG_PIXELS = 5;
const TOUCH_REACH_PIXELS = 8;

const viewer = {
  id: null,
  record: null,
  // Where the record is in the list. If a filter has removed it, where it last was.
  position: 0,
  isListed: false,
  // Pointing highlights a box for the moment. A click, a tap or a key holds it.
  pointed: null,
  held: null,
  rows: new Map(),

  start() {
    const dialog = byId("viewer");
    byId("previous").onclick = () => this.step(-1);
    byId("next").onclick = () => this.step(1);
    byId("zoom-in").onclick = () => this.zoomBy(2);
    byId("zoom-out").onclick = () => this.zoomBy(0.5);
    byId("close").onclick = () => address.closeEnlarged();
    dialog.oncancel = (event) => {
      event.preventDefault();
      address.closeEnlarged();
    };
    dialog.onclose = () => dialog.open || address.closeEnlarged();
    // A drag from the text to the backdrop also ends in a click on the dialog.
    dialog.onpointerdown = (event) => (this.isPressedOutside = event.target === dialog);
    dialog.onpointerup = (event) => (this.isPressedOutside &&= event.target === dialog);
    dialog.onclick = () => void (this.isPressedOutside && address.closeEnlarged());
    this.listenOnStage(byId("stage"));
    byId("boxes").onpointerleave = () => this.point(null);
    new ResizeObserver(() => this.paint()).observe(byId("stage"));
  },

  listenOnStage(stage) {
    const pointOf = (event) => {
      const { left, top } = stage.getBoundingClientRect();
      return [event.clientX - left, event.clientY - top];
    };
    const nameUnder = (event) => {
      setText(byId("pointed"), this.record ? this.frame.nameAt(...pointOf(event)) : "");
      const left = Math.min(event.clientX + 14, innerWidth - byId("pointed").offsetWidth);
      Object.assign(byId("pointed").style, { left: `${left}px`, top: `${event.clientY + 14}px` });
    };
    let last = null;
    let isDragging = false;
    stage.onpointerdown = (event) => {
      [last, isDragging] = [pointOf(event), false];
      stage.setPointerCapture(event.pointerId);
    };
    stage.onpointermove = (event) => {
      if (!this.record) return;
      const [x, y] = pointOf(event);
      nameUnder(event);
      if (event.buttons && last) {
        isDragging ||= Math.hypot(x - last[0], y - last[1]) > MIN_DRAG_PIXELS;
        if (!isDragging || !event.isPrimary) return;
        this.frame.moveBy(x - last[0], y - last[1]);
        last = [x, y];
        this.paint();
      } else if (!this.held) {
        const [box = null] = this.frame.boxesAt(x, y);
        if (this.point(box)) this.showRow(box);
      }
    };
    stage.onpointerleave = () => {
      setText(byId("pointed"), "");
      this.point(null);
    };
    // Further clicks go through the boxes that overlap there, and then let go.
    stage.onclick = (event) => {
      if (isDragging || !this.record) return;
      nameUnder(event);
      let boxes = this.frame.boxesAt(...pointOf(event));
      if (!boxes.length) boxes = this.frame.boxesAt(...pointOf(event), TOUCH_REACH_PIXELS);
      this.hold(boxes[boxes.indexOf(this.held) + 1] ?? null);
    };
    stage.onwheel = (event) => {
      event.preventDefault();
      this.zoomBy(2 ** clamp(-event.deltaY / 300, -1, 1), ...pointOf(event));
    };
  },

  onKey(event) {
    if (hasModifier(event) || event.target.type === "range") return;
    const action = {
      ArrowLeft: () => this.step(-1),
      ArrowRight: () => this.step(1),
      Home: () => this.step(-Infinity),
      End: () => this.step(Infinity),
      ArrowUp: () => this.stepBox(-1),
      ArrowDown: () => this.stepBox(1),
      "+": () => this.zoomBy(2),
      "=": () => this.zoomBy(2),
      "-": () => this.zoomBy(0.5),
    }[event.key];
    // Without boxes, Up and Down scroll the findings.
    if (!action || (!this.rows.size && ["ArrowUp", "ArrowDown"].includes(event.key))) return;
    event.preventDefault();
    action();
  },

  async step(by) {
    await this.locating;
    if (!listing.count) return;
    // When a filter removes the record, the next one takes its position.
    const from = this.isListed || by < 0 ? this.position : this.position - 1;
    const position = clamp(from + by, 0, listing.count - 1);
    Object.assign(this, { position, isListed: true });
    const id = await listing.idAt(position);
    if (position === this.position && state.enlarged !== null) address.change({ enlarged: id });
  },

  // Shows what the state asks for. A record that the server has not reached is asked for again.
  async update() {
    if (state.enlarged === null) return this.close();
    if (state.enlarged !== this.id || this.listing !== listing) this.locating = this.locate();
    if (state.enlarged !== this.id || this.isMissing) await this.open(state.enlarged);
    else this.showBoxes();
  },

  async locate() {
    const id = state.enlarged;
    this.listing = listing;
    const position = await listing.positionOf(id);
    if (id !== state.enlarged) return;
    this.isListed = position >= 0;
    if (this.isListed) this.position = position;
    byId("viewer-position").textContent = this.isListed
      ? `${formatNumber(position + 1)} / ${formatNumber(listing.count)}`
      : "";
  },

  async open(id) {
    if (this.id === null) this.position = grid.current;
    Object.assign(this, { id, isMissing: false });
    if (!byId("viewer").open) {
      // The dialog covers the sidebar, so the slider and the checkboxes move into it.
      byId("viewer-display").append(byId("display"));
      this.show(null, `Loading #${id}…`);
      byId("viewer").showModal();
    }
    this.request?.abort();
    this.request = new AbortController();
    const record = await source.record(id, { isEnlarged: true, signal: this.request.signal });
    if (id !== this.id) return;
    this.isMissing = !record;
    const reason = overview.isRead ? "is not in this gallery" : "has not been read yet";
    this.show(record, record?.title ?? `Record #${id} ${reason}`);
  },

  async close() {
    if (this.id === null) return;
    this.request.abort();
    Object.assign(this, { id: null, record: null });
    byId("viewer").close();
    byId("display-home").append(byId("display"));
    grid.focus(this.position);
  },

  show(record, title) {
    Object.assign(this, { record, pointed: null, held: null });
    if (record) this.frame = new Frame(byId("stage"), record, { isThumbnail: false });
    else byId("stage").replaceChildren();
    byId("viewer-title").replaceChildren(shortenedName(title, isNarrow.matches ? 10 : 24));
    const details = record ? [`${record.path}, record ${record.index}`, ...record.details] : [];
    if (record?.class) details.push(`Class: ${className(record.class)}`);
    const fullName = element("b", "", record?.title ? `${record.title}\n` : "");
    byId("viewer-details").replaceChildren(fullName, details.join("\n"));
    const findings = [...(record?.findings ?? [])];
    findings.sort((a, b) => bySeverity(a, b) || byName(a.code, b.code));
    byId("viewer-findings").replaceChildren(...findingLines(findings));
    setText(byId("pointed"), "");
    byId("keypoints").hidden = true;
    showMaskLegend(record);
    this.showBoxes();
    byId("details").scrollTop = 0;
  },

  // The table has the block of rows that contains the box `around`.
  showBoxes(around = this.held) {
    const all = this.record?.boxes ?? [];
    const boxes = (this.boxes = all.filter(isVisible));
    if (!boxes.includes(this.held)) this.held = null;
    const start = Math.floor(Math.max(boxes.indexOf(around), 0) / ROWS_AT_ONCE) * ROWS_AT_ONCE;
    const hadFocus = byId("boxes").contains(document.activeElement);
    const listed = boxes.slice(start, start + ROWS_AT_ONCE);
    this.rows = new Map(listed.map((box) => [box, this.rowOf(box)]));
    byId("boxes").tBodies[0].replaceChildren(...this.rows.values());
    byId("boxes").classList.toggle("scored", boxes.some((box) => "score" in box));
    byId("boxes").hidden = byId("boxes-heading").hidden = !boxes.length;
    if (hadFocus) (this.rows.get(this.held) ?? byId("next")).focus({ preventScroll: true });
    const hidden = all.length - boxes.length;
    const remarks = [
      hidden && `${counted(hidden, "box", "boxes")} hidden by the settings above.`,
      boxes.length > ROWS_AT_ONCE &&
        `The table has ${formatNumber(listed.length)} of ${formatNumber(boxes.length)} boxes. ` +
          "Choose any other in the image.",
    ];
    byId("viewer-hidden").textContent = remarks.filter(Boolean).join("\n");
    this.paint();
  },

  rowOf(box) {
    const fixed = (value, digits) => {
      if (!Number.isFinite(value)) return String(value);
      return Math.abs(value) < 1e5 ? value.toFixed(digits) : value.toExponential(2);
    };
    const cell = (className, small, ...content) =>
      element("td", className, ...content, element("small", "", small));
    const outcome = outcomeOf(box);
    const kind = [box.predicted && "predicted", box.label && `id ${box.label}`, box.edgeError];
    const name = cell("", kind.filter(Boolean).join(", "), swatch(box.colour), boxName(box));
    if (outcome) name.append(element("small", "outcome", outcomeIcon(outcome), outcome));
    const row = element("tr", box.hasError || box.hasFinding ? "faulty" : "");
    row.append(cell("", "", box.number), name);
    row.append(cell("score", "", "score" in box ? fixed(box.score, 3) : ""));
    box.edges.forEach((edge, side) => {
      const pixels = this.record.size && edge * this.record.size[side % 2];
      const digits = Math.abs(edge) < 10 ? 4 : 1;
      const stored = cell("", Number.isFinite(pixels) ? fixed(pixels, 0) : "", fixed(edge, digits));
      stored.title = edge;
      row.append(stored);
    });
    row.tabIndex = -1;
    // Not `pointerenter`, which also fires when a row scrolls under a pointer that rests.
    row.onpointermove = (event) => event.pointerType === "mouse" && this.point(box);
    row.onclick = () =>
      box === this.held && getSelection().isCollapsed ? this.hold(null) : this.choose(box);
    return row;
  },

  // Returns whether that is a change.
  point(box) {
    if (box === this.pointed) return false;
    this.pointed = box;
    this.paint();
    return true;
  },

  hold(box) {
    Object.assign(this, { held: box, pointed: null });
    this.showRow(box);
    this.paint();
  },

  stepBox(by) {
    const at = this.boxes.indexOf(this.held ?? this.pointed);
    const next = at < 0 && by < 0 ? this.boxes.length - 1 : at + by;
    this.choose(this.boxes[clamp(next, 0, this.boxes.length - 1)]);
    this.rows.get(this.held).focus({ preventScroll: true });
  },

  // Holds a box and moves the view to it. One that is outside the image needs the whole image.
  choose(box) {
    const { frame } = this;
    const [left, top, right, bottom] = box.edges.map((edge) => clamp(edge, 0, 1));
    const x = frame.area.left + ((left + right) / 2) * frame.area.width;
    const y = frame.area.top + ((top + bottom) / 2) * frame.area.height;
    if (Number.isFinite(x + y)) frame.moveBy(frame.size.width / 2 - x, frame.size.height / 2 - y);
    if (!isInFrame(box, frame)) frame.zoomBy(0);
    this.hold(box);
  },

  showRow(box) {
    if (!box) return;
    if (!this.rows.has(box)) this.showBoxes(box);
    this.rows.get(box).scrollIntoView({ block: "nearest" });
  },

  zoomBy(...zoom) {
    if (!this.record) return;
    this.frame.zoomBy(...zoom);
    this.paint();
  },

  paint() {
    if (!this.record) return;
    const display = displayOf(this.record);
    const highlighted = this.held ?? this.pointed;
    if (display.boxes.includes(highlighted)) {
      Object.assign(display, { highlighted, isDimmed: (box) => box !== highlighted });
    }
    for (const [box, row] of this.rows) {
      row.classList.toggle("highlighted", box === highlighted);
      row.ariaSelected = box === this.held;
    }
    const stage = byId("stage");
    stage.classList.toggle("zoomed", this.frame.zoom > 1);
    this.frame.resize(stage.clientWidth, stage.clientHeight);
    this.frame.paint(display);
    showKeypointTable(this.record, boxWithNamedKeypoints(display));
  },
};
