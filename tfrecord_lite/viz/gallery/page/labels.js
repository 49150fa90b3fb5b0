// Draws the boxes' marks and labels. A label touches its own box, or is left out.

const ERROR_COLOUR = "#d61f30";
const MAX_LABELS = 300;
const MAX_LABELS_IN_CROWDED_THUMBNAIL = 8;
// If labels would cover more than this fraction of a thumbnail, only the red ones are drawn.
const MAX_LABEL_COVERAGE = 0.18;
// With more than this fraction of it on another box, a label would seem to name that.
const MAX_FRACTION_ON_OTHER_BOX = 0.2;

// Rectangles are [left, top, right, bottom].
function overlap(a, b) {
  const width = Math.min(a[2], b[2]) - Math.max(a[0], b[0]);
  const height = Math.min(a[3], b[3]) - Math.max(a[1], b[1]);
  return width > 0.01 && height > 0.01 ? width * height : 0;
}

const areaOf = (rectangle) => overlap(rectangle, rectangle);

class Labeller {
  constructor(context, frame) {
    Object.assign(this, { context, frame, taken: [] });
    this.isSmall = frame.isThumbnail || frame.size.width < 500;
    [this.fontSize, this.height] = this.isSmall ? [10.5, 14] : [13, 19];
  }

  paint({ boxes, isDimmed, highlighted }) {
    const { width, height } = this.frame.size;
    this.edges = new Map(boxes.map((box) => [box, this.frame.edges(box)]));
    // Zooming moves boxes out of the frame. One that is faulty may always have been outside it.
    const isInFrame = (box) =>
      box.hasError || overlap(this.edges.get(box), [0, 0, width, height]) > 0;
    const isWorthMarking = (box) => !isDimmed(box) && isInFrame(box) && !this.isRepeated(box);
    const shown = highlighted ? [highlighted] : boxes.filter(isWorthMarking);
    if (isShown("marks")) for (const box of shown) this.paintMark(box);
    if (!isShown("labels")) return;
    this.context.font = `600 ${this.fontSize}px system-ui, sans-serif`;
    this.context.textBaseline = "middle";
    for (const box of this.boxesToLabel(shown)) this.paintLabel(box, box === highlighted);
  }

  // In a thumbnail, a correct prediction stands for its true box too.
  isRepeated(box) {
    const isFound = !box.predicted && !box.hasError && outcomeOf(box) === "correct";
    return isFound && this.frame.isThumbnail && isShown("predictions");
  }

  paintMark(box) {
    const [outcome, edges] = [outcomeOf(box), this.edges.get(box)];
    if (!outcome || !edges) return;
    const { context } = this;
    const side = this.isSmall ? 12 : 18;
    // On the right edge, at the other end from the label.
    const y = box.predicted ? edges[1] : edges[3] - side;
    const rectangle = this.insideFrame(edges[2] - side / 2, y, side, side);
    this.taken.push(rectangle);
    const { colour, shape, symbol } = OUTCOMES[outcome];
    context.save();
    context.translate(rectangle[0], rectangle[1]);
    context.scale(side / 16, side / 16);
    Object.assign(context, { fillStyle: colour, strokeStyle: DARK_TEXT, lineWidth: 2 });
    Object.assign(context, { lineCap: "round", lineJoin: "round" });
    context.stroke(new Path2D(shape));
    context.fill(new Path2D(shape));
    context.stroke(new Path2D(symbol));
    context.restore();
  }

  // Faulty boxes come first, then the model's mistakes.
  boxesToLabel(boxes) {
    const rank = (box) => (box.hasError ? 0 : ["false", "missed"].includes(outcomeOf(box)) ? 1 : 2);
    const ranked = [...boxes].sort((a, b) => rank(a) - rank(b)).slice(0, MAX_LABELS);
    const letters = sum(ranked.map((box) => captionOf(box).length + 1));
    const { width, height } = this.frame.area;
    const isCrowded =
      this.frame.isThumbnail &&
      boxes.length > MAX_LABELS_IN_CROWDED_THUMBNAIL &&
      letters * 0.6 * this.fontSize * this.height > MAX_LABEL_COVERAGE * width * height;
    return isCrowded ? ranked.filter((box) => box.hasError) : ranked;
  }

  paintLabel(box, isHighlighted) {
    const { context } = this;
    const text = this.fitted(captionOf(box));
    const candidates = this.positions(box, context.measureText(text).width + 8);
    const free = candidates.filter((label) => this.taken.every((other) => !overlap(label, other)));
    let label = free.find((each) => !this.isOnAnotherObject(each, box));
    if (box.hasError || isHighlighted) label ??= free[0];
    if (isHighlighted) label ??= candidates[0];
    if (!label) return;
    this.taken.push(label);
    const usual = box.predicted ? [DARK_TEXT, box.colour] : [box.colour, DARK_TEXT];
    const [background, textColour] = box.hasError ? [ERROR_COLOUR, "#fff"] : usual;
    context.fillStyle = background;
    context.fillRect(label[0], label[1], label[2] - label[0], this.height);
    context.fillStyle = textColour;
    context.fillText(text, label[0] + 4, label[1] + this.height / 2 + 0.5);
  }

  // A text that is wider than the frame loses its middle.
  fitted(text) {
    const letters = [...text];
    const widthOf = (each) => this.context.measureText(each).width + 8;
    let kept = Math.floor((letters.length * this.frame.size.width) / widthOf(text) / 2);
    for (; kept > 0 && widthOf(text) > this.frame.size.width; kept--) {
      text = [...letters.slice(0, kept), "…", ...letters.slice(-kept)].join("");
    }
    return text;
  }

  // Outside and inside the top and bottom edges. A prediction prefers the bottom.
  positions(box, width) {
    const corner = this.frame.point(0, 0);
    const [left, top, right, bottom] = this.edges.get(box) ?? [...corner, ...corner];
    const [above, atTop, atBottom] = [top - this.height, top, bottom - this.height];
    const rows = box.predicted
      ? [bottom, above, atBottom, atTop]
      : [above, atTop, bottom, atBottom];
    return rows.flatMap((y) =>
      [left, right - width].map((x) => this.insideFrame(x, y, width, this.height)),
    );
  }

  insideFrame(x, y, width, height) {
    const { size } = this.frame;
    [x, y] = [clamp(x, 0, size.width - width), clamp(y, 0, size.height - height)];
    return [x, y, x + width, y + height];
  }

  // A label may lie on another box if it is mostly on its own too, or that box is around its own.
  isOnAnotherObject(label, box) {
    const own = this.edges.get(box);
    if (!own) return false;
    const caption = captionOf(box);
    const onOwn = overlap(label, own) / areaOf(label);
    for (const [other, edges] of this.edges) {
      if (!edges || overlap(label, edges) <= MAX_FRACTION_ON_OTHER_BOX * areaOf(label)) continue;
      if (captionOf(other) === caption) continue;
      const isAround = overlap(own, edges) > 0.6 * areaOf(own);
      const isCovered = overlap(label, edges) > 0.3 * areaOf(edges);
      if (isAround && className(other.class) === className(box.class)) continue;
      if (isCovered || !(isAround || onOwn > 0.75)) return true;
    }
    return false;
  }
}
