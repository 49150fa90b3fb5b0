// Draws the boxes' marks and labels. A label touches its own box, or is left out.

const ERROR_COLOUR = "#d61f30";
const MAX_LABELS = 300;
const MAX_LABELS_IN_CROWDED_THUMBNAIL = 8;
// If labels would cover more than this fraction of a thumbnail, only the red ones are drawn.
const MAX_LABEL_COVERAGE = 0.18;
// A label is on a box if they share more than this fraction of the smaller one.
const MAX_SHARED_FRACTION = 0.1;
const ROWS_WITHOUT_BOX = 8;

// Rectangles are [left, top, right, bottom].
function overlap(a, b) {
  const width = Math.min(a[2], b[2]) - Math.max(a[0], b[0]);
  const height = Math.min(a[3], b[3]) - Math.max(a[1], b[1]);
  return width > 0.01 && height > 0.01 ? width * height : 0;
}

const areaOf = (rectangle) => overlap(rectangle, rectangle);

function insideFrame(size, x, y, width, height) {
  x = Math.max(Math.min(x, size.width - width), 0);
  y = Math.max(Math.min(y, size.height - height), 0);
  return [x, y, x + width, y + height];
}

// The rule of `viz/label_placement.py`. A target has `edges`, `caption`, `class` and `predicted`.
class LabelPlacer {
  constructor(size, targets, taken = []) {
    Object.assign(this, { size, boxes: targets.filter(({ edges }) => edges), taken });
  }

  // The first good position, or null. A required label takes the least bad one.
  place(target, width, height, isRequired) {
    let [best, least] = [null, Infinity];
    for (const [x, y] of this.corners(target, width, height)) {
      const label = insideFrame(this.size, x, y, width, height);
      if (least === 0 || this.taken.some((other) => overlap(label, other))) continue;
      const area = this.areaOnOtherObjects(label, target);
      if (area < least && (area === 0 || isRequired)) [best, least] = [label, area];
    }
    if (best) this.taken.push(best);
    return best;
  }

  // At the top and bottom edges, and then at the sides. A prediction prefers the bottom.
  corners({ edges, predicted }, width, height) {
    if (!edges) return Array.from({ length: ROWS_WITHOUT_BOX }, (_, row) => [0, row * height]);
    const [left, top, right, bottom] = edges;
    const [above, atBottom] = [top - height, bottom - height];
    const rows = predicted ? [bottom, above, atBottom, top] : [above, top, bottom, atBottom];
    return [
      ...rows.flatMap((y) => [[left, y], [right - width, y]]),
      ...[top, atBottom].flatMap((y) => [[right, y], [left - width, y]]),
    ];
  }

  // A label may lie on a box that is around its own, or if it is mostly on its own too.
  areaOnOtherObjects(label, target) {
    const own = target.edges ?? [0, 0, 0, 0];
    const isOnOwn = overlap(label, own) > 0.75 * areaOf(label);
    let total = 0;
    for (const other of this.boxes) {
      const [shared, area] = [overlap(label, other.edges), areaOf(other.edges)];
      if (shared <= MAX_SHARED_FRACTION * Math.min(areaOf(label), area)) continue;
      const isAround = overlap(own, other.edges) > 0.6 * areaOf(own);
      if (other.caption === target.caption || (isAround && other.class === target.class)) continue;
      if (shared > 0.3 * area || !(isAround || isOnOwn)) total += shared;
    }
    return total;
  }
}

function isInFrame(box, frame) {
  const [left, top, right, bottom] = frame.edges(box) ?? [];
  return right > 0 && bottom > 0 && left < frame.size.width && top < frame.size.height;
}

class Labeller {
  constructor(context, frame) {
    Object.assign(this, { context, frame, taken: [] });
    this.isSmall = frame.isThumbnail || frame.size.width < 500;
    [this.fontSize, this.height] = this.isSmall ? [10.5, 14] : [13, 19];
  }

  paint({ boxes, isDimmed, highlighted }) {
    this.targets = new Map(boxes.map((box) => [box, this.targetOf(box)]));
    this.placer = new LabelPlacer(this.frame.size, [...this.targets.values()], this.taken);
    const isWorthMarking = (box) => !isDimmed(box) && !this.isRepeated(box);
    // Unless the view is zoomed, a faulty box that is outside it gets its label at the edge.
    const shown = (highlighted ? [highlighted] : boxes.filter(isWorthMarking)).filter(
      (box) => isInFrame(box, this.frame) || (box.hasError && this.frame.zoom === 1),
    );
    if (isShown("marks")) for (const box of shown) this.paintMark(box);
    if (!isShown("labels")) return;
    this.context.font = `600 ${this.fontSize}px system-ui, sans-serif`;
    this.context.textBaseline = "middle";
    for (const box of this.boxesToLabel(shown)) this.paintLabel(box, box === highlighted);
  }

  targetOf(box) {
    const [edges, caption] = [this.frame.edges(box), captionOf(box)];
    return { edges, caption, class: className(box.class), predicted: box.predicted };
  }

  // In a thumbnail, a correct prediction stands for its true box too.
  isRepeated(box) {
    const isFound = !box.predicted && !box.hasError && outcomeOf(box) === "correct";
    return isFound && this.frame.isThumbnail && isShown("predictions");
  }

  paintMark(box) {
    const [outcome, edges] = [outcomeOf(box), this.targets.get(box).edges];
    if (!outcome || !edges) return;
    const { context } = this;
    const side = this.isSmall ? 12 : 18;
    // On the right edge, at the other end from the label.
    const y = box.predicted ? edges[1] : edges[3] - side;
    const rectangle = insideFrame(this.frame.size, edges[2] - side / 2, y, side, side);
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
    const width = context.measureText(text).width + 8;
    const isRequired = box.hasError || isHighlighted;
    const label = this.placer.place(this.targets.get(box), width, this.height, isRequired);
    if (!label) return;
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
}
