// Shows one record in a frame: its image, with its boxes on a canvas over it.

const DARK_TEXT = "#11141a";
const ERROR_COLOUR = "#d61f30";
const MAX_LABELS_IN_CROWDED_THUMBNAIL = 8;
const MAX_LABELS = 300;
// If labels would cover more than this fraction of a thumbnail, only the red ones are drawn.
const MAX_LABEL_COVERAGE = 0.25;

// Text from the data enters the page only as text nodes, never as HTML.
function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

function storedImage(id, className = "") {
  const image = element("img", className);
  image.src = document.getElementById(`image-${id}`).textContent;
  image.alt = "";
  return image;
}

class Frame {
  // In a thumbnail, a label is left out if it would overlap another.
  constructor(container, record, { isThumbnail }) {
    Object.assign(this, { container, record, isThumbnail });
    this.image =
      record.image === null
        ? element("span", "blank", "no image")
        : storedImage(record.image);
    if (record.image !== null) this.image.alt = record.title;
    this.masks = new Map();
    this.canvas = element("canvas", "");
    container.replaceChildren(this.image, this.canvas);
    this.measure();
  }

  // The enlarged view keeps a margin, in which boxes that leave the image stay visible.
  measure() {
    const { clientWidth: width, clientHeight: height } = this.container;
    const [columns, rows] = this.record.canvasSize;
    const margin = this.isThumbnail ? 0 : Math.min(28, width / 40);
    const scale = Math.min((width - 2 * margin) / columns, (height - 2 * margin) / rows);
    const [w, h] = [columns * scale, rows * scale];
    this.size = { width, height };
    this.area = { left: (width - w) / 2, top: (height - h) / 2, width: w, height: h };
    this.image.classList.toggle("pixelated", scale >= 3);
  }

  // `display` has `boxes`, `isDimmed(box)`, `masks` and `labels`.
  paint(display) {
    const { width, height } = this.size;
    for (const [side, length] of Object.entries(this.area)) {
      this.image.style[side] = `${length}px`;
    }
    this.canvas.width = Math.round(width * devicePixelRatio);
    this.canvas.height = Math.round(height * devicePixelRatio);
    const context = this.canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    this.display = display;
    if (display.masks) this.paintMask(context, this.record.segmentation);
    for (const box of display.boxes) {
      context.globalAlpha = display.isDimmed(box) ? 0.2 : 1;
      if (display.masks) this.paintMask(context, box.mask);
      this.paintBox(context, box);
    }
    context.globalAlpha = 1;
    const labelled = display.boxes.filter((box) => !display.isDimmed(box));
    if (display.labels) this.paintLabels(context, labelled);
  }

  paintMask(context, id) {
    if (id === undefined) return;
    if (!this.masks.has(id)) this.masks.set(id, storedImage(id));
    const mask = this.masks.get(id);
    const { left, top, width, height } = this.area;
    context.imageSmoothingEnabled = width < 3 * mask.naturalWidth;
    if (mask.complete) context.drawImage(mask, left, top, width, height);
    else mask.onload = () => this.paintSoon();
  }

  paintSoon() {
    cancelAnimationFrame(this.request);
    this.request = requestAnimationFrame(() => this.paint(this.display));
  }

  // A coordinate far outside the frame is moved to just outside it, to keep lines short.
  point(x, y) {
    const { left, top, width, height } = this.area;
    const clamp = (value, max) => Math.max(-20, Math.min(max + 20, value));
    return [clamp(left + x * width, this.size.width), clamp(top + y * height, this.size.height)];
  }

  // [left, top, right, bottom], or null for a box that is not finite.
  edges(box) {
    if (!box.edges.every(Number.isFinite)) return null;
    const [x0, y0] = this.point(box.edges[0], box.edges[1]);
    const [x1, y1] = this.point(box.edges[2], box.edges[3]);
    return [Math.min(x0, x1), Math.min(y0, y1), Math.max(x0, x1), Math.max(y0, y1)];
  }

  paintBox(context, box) {
    const lineWidth = this.isThumbnail ? 1.5 : 2.5;
    const edges = this.edges(box);
    if (edges) {
      const [x, y] = [edges[0] + lineWidth / 2, edges[1] + lineWidth / 2];
      const w = Math.max(edges[2] - edges[0] - lineWidth, 0.5);
      const h = Math.max(edges[3] - edges[1] - lineWidth, 0.5);
      const path = new Path2D();
      path.rect(x, y, w, h);
      if (box.edgeError === "inverted") {
        path.addPath(new Path2D(`M${x} ${y}l${w} ${h}m0 ${-h}l${-w} ${h}`));
      }
      context.setLineDash(box.predicted ? [lineWidth * 3.5, lineWidth * 2.5] : []);
      const shadow = [`${DARK_TEXT}90`, lineWidth + 1.5];
      for (const [colour, thickness] of [shadow, [box.colour, lineWidth]]) {
        Object.assign(context, { strokeStyle: colour, lineWidth: thickness });
        context.stroke(path);
      }
      context.setLineDash([]);
    }
    for (const [x, y, isVisible] of box.keypoints ?? []) {
      const [fill, edge] = isVisible ? [box.colour, DARK_TEXT] : [DARK_TEXT, box.colour];
      Object.assign(context, { fillStyle: fill, strokeStyle: edge, lineWidth: lineWidth / 2 });
      context.beginPath();
      context.arc(...this.point(x, y), lineWidth * 1.8, 0, 2 * Math.PI);
      context.fill();
      context.stroke();
    }
  }

  paintLabels(context, boxes) {
    const [fontSize, labelHeight] = this.isThumbnail ? [10.5, 14] : [13, 19];
    const { width, height } = this.size;
    context.font = `600 ${fontSize}px system-ui, sans-serif`;
    context.textBaseline = "middle";
    const taken = [];
    const isFree = (x, y, labelWidth) =>
      taken.every(
        ([left, top, takenWidth]) =>
          x >= left + takenWidth ||
          left >= x + labelWidth ||
          Math.abs(y - top) >= labelHeight - 0.01,
      );
    const errorsFirst = [...boxes].sort((a, b) => !a.hasError - !b.hasError).slice(0, MAX_LABELS);
    const letters = errorsFirst.reduce((sum, box) => sum + box.caption.length + 1, 0);
    const labelArea = letters * 0.6 * fontSize * labelHeight;
    const coverage = labelArea / (this.area.width * this.area.height);
    const isCrowded =
      this.isThumbnail &&
      boxes.length > MAX_LABELS_IN_CROWDED_THUMBNAIL &&
      coverage > MAX_LABEL_COVERAGE;
    for (const box of errorsFirst.filter((box) => box.hasError || !isCrowded)) {
      const labelWidth = Math.min(context.measureText(box.caption).width + 8, width);
      const [left, top, right, bottom] = this.edges(box) ?? [...this.point(0, 0), 0, 0];
      const rows = [top - labelHeight, top, bottom - labelHeight, bottom];
      if (box.predicted) rows.reverse();
      if (box.hasError || !this.isThumbnail) {
        for (let step = 1; step < 8; step++) {
          rows.push(top + step * labelHeight, top - (step + 1) * labelHeight);
        }
      }
      const positions = rows.flatMap((y) =>
        [left, right - labelWidth].map((x) => [
          Math.max(0, Math.min(width - labelWidth, x)),
          Math.max(0, Math.min(height - labelHeight, y)),
        ]),
      );
      const [x, y] = positions.find((position) => isFree(...position, labelWidth)) ?? [];
      if (x === undefined) continue;
      taken.push([x, y, labelWidth]);
      const usual = box.predicted ? [DARK_TEXT, box.colour] : [box.colour, DARK_TEXT];
      const [background, textColour] = box.hasError ? [ERROR_COLOUR, "#fff"] : usual;
      context.fillStyle = background;
      context.fillRect(x, y, labelWidth, labelHeight);
      context.fillStyle = textColour;
      context.fillText(box.caption, x + 4, y + labelHeight / 2 + 0.5, labelWidth - 8);
    }
  }

  // The smallest drawn box that contains this point of the frame.
  boxAt(x, y) {
    let [best, bestArea] = [null, Infinity];
    for (const box of this.display.boxes) {
      const [left, top, right, bottom] = this.edges(box) ?? [];
      const area = (right - left) * (bottom - top);
      if (x >= left && x <= right && y >= top && y <= bottom && area < bestArea) {
        [best, bestArea] = [box, area];
      }
    }
    return best;
  }
}
