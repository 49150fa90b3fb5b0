// The grid. Only the cards in and near the window are in the document.

const CAPTION_HEIGHT = 32;
const OUTCOMES_HEIGHT = 22;
const SPARE_PIXELS = 200;
const MAX_RECORDS_FOLLOWED = 12;

class Card {
  constructor(position) {
    this.position = position;
    this.frameNode = element("span", "frame");
    this.node = element("button", "card loading", this.frameNode);
    this.node.onclick = () => this.record && address.change({ enlarged: this.record.id });
    this.node.onfocus = () => grid.setCurrent(position);
  }

  // The card keeps its old record until the new one is there, so a growing list does not flicker.
  async load(listing) {
    if (this.record && isOutdated(this.record) && this.record !== this.outdated) {
      this.outdated = this.record;
      this.cancel();
    }
    if (this.listing === listing) return;
    this.listing = listing;
    const id = await listing.idAt(this.position);
    if (this.listing !== listing || id === undefined || id === this.id) return;
    this.cancel();
    Object.assign(this, { id, listing, request: new AbortController() });
    const record = await source.record(id, { signal: this.request.signal });
    if (this.id === id && record && record !== this.record) this.show(record);
  }

  cancel() {
    this.request?.abort();
    Object.assign(this, { id: undefined, listing: undefined });
  }

  show(record) {
    this.record = record;
    this.frame = new Frame(this.frameNode, record, { isThumbnail: true });
    this.node.classList.remove("loading");
    this.node.dataset.id = record.id;
    this.node.title = [record.title, className(record.class)].filter(Boolean).join("\n");
    this.paint();
  }

  paint() {
    const { record } = this;
    if (!record) return;
    const { width, frameHeight } = grid.layout;
    const name = shortenedName(className(record.class) ?? record.title, Math.floor(width / 20));
    const caption = element("span", "caption", record.class ? swatch(record.colour) : "", name);
    caption.append(element("span", "number", `#${record.id}`));
    const parts = [caption];
    if (overview.isScored) parts.push(this.outcomes());
    const [worst] = [...record.findings].sort(bySeverity);
    if (worst) parts.push(element("span", `badge ${worst.severity}`, worst.code));
    // The frame stays, so that a click that has begun on it is not lost.
    while (this.frameNode.nextSibling) this.frameNode.nextSibling.remove();
    this.node.append(...parts);
    this.frame.resize(width, frameHeight);
    this.frame.paint(displayOf(record));
  }

  outcomes() {
    const counts = Object.entries(outcomeCounts(this.record, stepOf(state.score)));
    const parts = counts.filter(([, count]) => count).map(([outcome, count]) => {
      const word = element("span", "word", ` ${outcome}`);
      return element("span", outcome, outcomeIcon(outcome), formatNumber(count), word);
    });
    const digits = counts.map(([, count]) => count).join("").length;
    const hasRoomForWords = grid.layout.width >= 230 + 7 * digits;
    return element("span", hasRoomForWords ? "outcomes" : "outcomes short", ...parts);
  }
}

const grid = {
  cards: new Map(),
  // The position of the one card in the tab order, so that Tab leaves the grid.
  current: 0,
  shape: null,

  start() {
    this.node = byId("grid");
    this.scroll = new LongScroll(this.node, () => this.update());
    addEventListener("resize", () => this.arrange());
    // A scroll bar that appears changes the width without a resize event.
    new ResizeObserver(() => requestAnimationFrame(() => this.arrange())).observe(byId("toolbar"));
    this.node.onkeydown = (event) => this.onKey(event);
  },

  takeShapeFrom(records) {
    const sizes = records.filter(Boolean).map((record) => record.canvasSize);
    const median = (values) => values.sort((a, b) => a - b)[values.length >> 1];
    const hasBoxes = records.some((record) => record?.boxes.length);
    this.shape = {
      aspect: clamp(median(sizes.map(([width, height]) => width / height)), 0.75, 1.8),
      isSmall: !hasBoxes && median(sizes.map((size) => Math.max(...size))) <= 128,
    };
  },

  // Fits the cards to the window's width, and keeps the first visible one in view.
  arrange() {
    const available = this.node.clientWidth;
    if (!this.shape || !available) return;
    const minWidth = isNarrow.matches ? [160, 104] : [250, 124];
    const gap = isNarrow.matches ? 8 : 12;
    const columns = Math.floor((available + gap) / (minWidth[+this.shape.isSmall] + gap)) || 1;
    const width = Math.floor((available + gap) / columns - gap);
    const frameHeight = Math.round(width / this.shape.aspect);
    const height = frameHeight + CAPTION_HEIGHT + (overview.isScored ? OUTCOMES_HEIGHT : 0);
    const before = this.layout;
    const isChanged =
      before?.width !== width || before.height !== height || before.columns !== columns;
    const first = before && this.scroll.top > 0 ? this.firstVisible() : 0;
    this.layout = { columns, gap, width, height, frameHeight, rowHeight: height + gap };
    for (const [name, length] of Object.entries({ width, height, frame: frameHeight })) {
      this.node.style.setProperty(`--${name}`, `${length}px`);
    }
    this.node.classList.toggle("compact", width < 250);
    this.scroll.setHeight(Math.ceil(listing.count / columns) * this.layout.rowHeight);
    if (isChanged && first) this.scroll.scrollTo(this.topOf(first) - this.coveredHeight());
    this.update();
    if (isChanged) this.paint();
  },

  update() {
    if (!this.layout || state.showsSummary) return;
    const { columns, rowHeight, width, gap } = this.layout;
    const { top, shift } = this.scroll;
    const start = Math.max(Math.floor((top - SPARE_PIXELS) / rowHeight), 0) * columns;
    const rows = Math.max(Math.ceil((top + innerHeight + SPARE_PIXELS) / rowHeight), 1);
    const stop = Math.min(rows * columns, listing.count);
    for (const [position, card] of this.cards) {
      if (position < start || position >= stop) this.remove(card);
    }
    let previous = null;
    for (let position = start; position < stop; position++) {
      if (!this.cards.has(position)) {
        this.cards.set(position, new Card(position));
        if (previous) previous.after(this.cards.get(position).node);
        else this.node.prepend(this.cards.get(position).node);
      }
      const card = this.cards.get(position);
      card.node.style.left = `${(position % columns) * (width + gap)}px`;
      card.node.style.top = `${this.topOf(position) - shift}px`;
      card.load(listing).catch(showFailure);
      previous = card.node;
    }
    this.setCurrent(this.cards.has(this.current) ? this.current : this.firstVisible());
  },

  remove(card) {
    if (card.node === document.activeElement) this.node.focus({ preventScroll: true });
    card.cancel();
    card.node.remove();
    this.cards.delete(card.position);
  },

  paint() {
    for (const card of this.cards.values()) card.paint();
  },

  topOf(position) {
    return Math.floor(position / this.layout.columns) * this.layout.rowHeight;
  },

  // The toolbar stays over the top of the window.
  coveredHeight() {
    return byId("toolbar").offsetHeight;
  },

  firstVisible() {
    const row = Math.round((this.scroll.top + this.coveredHeight()) / this.layout.rowHeight);
    return clamp(row * this.layout.columns, 0, listing.count - 1);
  },

  isAtStart() {
    return !this.layout || this.scroll.top < this.layout.rowHeight / 2;
  },

  // For a new list: forgets the old cards.
  clear() {
    for (const card of this.cards.values()) this.remove(card);
  },

  // The first visible position, and how far the window is scrolled past it.
  place() {
    if (!this.layout || !listing.count) return undefined;
    const position = this.firstVisible();
    return { position, offset: this.scroll.top - this.topOf(position) };
  },

  // The place in a changed list of the first visible record that it still has.
  async placeIn(next) {
    const place = this.place();
    if (!place || this.isAtStart()) return undefined;
    for (let step = 0; step < MAX_RECORDS_FOLLOWED; step++) {
      const id = this.cards.get(place.position + step)?.record?.id;
      const position = id === undefined ? -1 : await next.positionOf(id);
      if (position >= 0) return { ...place, position };
    }
    return place;
  },

  scrollToPlace({ position, offset }) {
    this.scroll.scrollTo(this.topOf(clamp(position, 0, listing.count - 1)) + offset);
    this.update();
  },

  setCurrent(position) {
    this.current = position;
    for (const [each, card] of this.cards) card.node.tabIndex = each === position ? 0 : -1;
  },

  // Without a card, the grid itself takes the focus, so that the keys still work.
  focus(position = this.current) {
    if (this.layout && listing.count) {
      position = clamp(position, 0, listing.count - 1);
      const highest = this.topOf(position) - this.coveredHeight() - 4;
      const bottom = innerHeight - (isNarrow.matches ? byId("filters").offsetHeight : 0);
      const lowest = this.topOf(position) + this.layout.rowHeight - bottom;
      const top = clamp(this.scroll.top, Math.min(lowest, highest), highest);
      if (top !== this.scroll.top) this.scroll.scrollTo(top);
      this.update();
    }
    (this.cards.get(position)?.node ?? this.node).focus({ preventScroll: true });
  },

  onKey(event) {
    if (!this.layout || hasModifier(event)) return;
    const { columns, rowHeight } = this.layout;
    const page = (Math.floor((innerHeight - this.coveredHeight()) / rowHeight) || 1) * columns;
    const step = {
      ...{ ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns },
      ...{ PageUp: -page, PageDown: page, Home: -Infinity, End: Infinity },
    }[event.key];
    if (step === undefined) return;
    event.preventDefault();
    const entersGrid = !event.target.matches(".card") && event.key.startsWith("Arrow");
    this.focus(this.current + (entersGrid ? 0 : step));
  },
};
