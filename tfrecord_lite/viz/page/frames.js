// Shows one record in a frame: its picture, and its boxes on a canvas above.

const INK = "#11141a";
const ALARM = "#d61f30";
const FEW_LABELS = 8;
const MOST_LABELS = 300;
// The share of a thumbnail that its labels may cover before they give way.
const CROWDED = 0.25;

// Text from the data enters the page here alone, and only as text nodes.
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

function storedPicture(id, className = "") {
  const picture = element("img", className);
  picture.src = document.getElementById(`picture-${id}`).textContent;
  picture.alt = "";
  return picture;
}

class Frame {
  // In a thumbnail, a label that finds no free place is left out.
  constructor(container, record, { isThumbnail }) {
    Object.assign(this, { container, record, isThumbnail });
    this.picture =
      record.picture === null
        ? element("span", "blank", "no picture")
        : storedPicture(record.picture);
    if (record.picture !== null) this.picture.alt = record.title;
    this.masks = new Map();
    this.canvas = element("canvas", "");
    container.replaceChildren(this.picture, this.canvas);
    this.measure();
  }

  // The enlarged view keeps a margin, in which boxes that leave the picture stay visible.
  measure() {
    const { clientWidth: width, clientHeight: height } = this.container;
    const [columns, rows] = this.record.canvas;
    const margin = this.isThumbnail ? 0 : Math.min(28, width / 40);
    const scale = Math.min((width - 2 * margin) / columns, (height - 2 * margin) / rows);
    const [w, h] = [columns * scale, rows * scale];
    this.size = { width, height };
    this.area = { left: (width - w) / 2, top: (height - h) / 2, width: w, height: h };
    this.picture.classList.toggle("coarse", scale >= 3);
  }

  // `look` has `boxes`, `isFaint(box)`, `masks` and `labels`.
  paint(look) {
    const { width, height } = this.size;
    for (const [side, length] of Object.entries(this.area)) {
      this.picture.style[side] = `${length}px`;
    }
    this.canvas.width = Math.round(width * devicePixelRatio);
    this.canvas.height = Math.round(height * devicePixelRatio);
    const pen = this.canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    this.look = look;
    if (look.masks) this.paintMask(pen, this.record.segmentation);
    for (const box of look.boxes) {
      pen.globalAlpha = look.isFaint(box) ? 0.2 : 1;
      if (look.masks) this.paintMask(pen, box.mask);
      this.paintBox(pen, box);
    }
    pen.globalAlpha = 1;
    if (look.labels) this.paintLabels(pen, look.boxes.filter((box) => !look.isFaint(box)));
  }

  paintMask(pen, id) {
    if (id === undefined) return;
    if (!this.masks.has(id)) this.masks.set(id, storedPicture(id));
    const mask = this.masks.get(id);
    const { left, top, width, height } = this.area;
    pen.imageSmoothingEnabled = width < 3 * mask.naturalWidth;
    if (mask.complete) pen.drawImage(mask, left, top, width, height);
    else mask.onload = () => this.paintSoon();
  }

  paintSoon() {
    cancelAnimationFrame(this.request);
    this.request = requestAnimationFrame(() => this.paint(this.look));
  }

  // A coordinate far outside the frame is brought to just outside it, where it costs nothing.
  point(x, y) {
    const { left, top, width, height } = this.area;
    const near = (value, most) => Math.max(-20, Math.min(most + 20, value));
    return [near(left + x * width, this.size.width), near(top + y * height, this.size.height)];
  }

  // [left, top, right, bottom], or null for a box that is not finite.
  edges(box) {
    if (!box.edges.every(Number.isFinite)) return null;
    const [x0, y0] = this.point(box.edges[0], box.edges[1]);
    const [x1, y1] = this.point(box.edges[2], box.edges[3]);
    return [Math.min(x0, x1), Math.min(y0, y1), Math.max(x0, x1), Math.max(y0, y1)];
  }

  paintBox(pen, box) {
    const line = this.isThumbnail ? 1.5 : 2.5;
    const edges = this.edges(box);
    if (edges) {
      const [x, y] = [edges[0] + line / 2, edges[1] + line / 2];
      const w = Math.max(edges[2] - edges[0] - line, 0.5);
      const h = Math.max(edges[3] - edges[1] - line, 0.5);
      const path = new Path2D();
      path.rect(x, y, w, h);
      if (box.flaw === "inverted") {
        path.addPath(new Path2D(`M${x} ${y}l${w} ${h}m0 ${-h}l${-w} ${h}`));
      }
      pen.setLineDash(box.predicted ? [line * 3.5, line * 2.5] : []);
      for (const [colour, thickness] of [[`${INK}90`, line + 1.5], [box.colour, line]]) {
        Object.assign(pen, { strokeStyle: colour, lineWidth: thickness });
        pen.stroke(path);
      }
      pen.setLineDash([]);
    }
    for (const [x, y, isVisible] of box.keypoints ?? []) {
      const [fill, rim] = isVisible ? [box.colour, INK] : [INK, box.colour];
      Object.assign(pen, { fillStyle: fill, strokeStyle: rim, lineWidth: line / 2 });
      pen.beginPath();
      pen.arc(...this.point(x, y), line * 1.8, 0, 2 * Math.PI);
      pen.fill();
      pen.stroke();
    }
  }

  paintLabels(pen, boxes) {
    const [size, tall] = this.isThumbnail ? [10.5, 14] : [13, 19];
    const { width, height } = this.size;
    pen.font = `600 ${size}px system-ui, sans-serif`;
    pen.textBaseline = "middle";
    const taken = [];
    const isFree = (x, y, wide) =>
      taken.every(([l, t, w]) => x >= l + w || l >= x + wide || Math.abs(y - t) >= tall - 0.01);
    const urgentFirst = [...boxes].sort((a, b) => !a.alarm - !b.alarm).slice(0, MOST_LABELS);
    const letters = urgentFirst.reduce((sum, box) => sum + box.caption.length + 1, 0);
    const covered = (letters * 0.6 * size * tall) / (this.area.width * this.area.height);
    const isCrowded = this.isThumbnail && boxes.length > FEW_LABELS && covered > CROWDED;
    for (const box of urgentFirst.filter((box) => box.alarm || !isCrowded)) {
      const wide = Math.min(pen.measureText(box.caption).width + 8, width);
      const [left, top, right, bottom] = this.edges(box) ?? [...this.point(0, 0), 0, 0];
      const rows = [top - tall, top, bottom - tall, bottom];
      if (box.predicted) rows.reverse();
      if (box.alarm || !this.isThumbnail) {
        for (let step = 1; step < 8; step++) rows.push(top + step * tall, top - (step + 1) * tall);
      }
      const places = rows.flatMap((y) =>
        [left, right - wide].map((x) => [
          Math.max(0, Math.min(width - wide, x)),
          Math.max(0, Math.min(height - tall, y)),
        ]),
      );
      const [x, y] = places.find((place) => isFree(...place, wide)) ?? [];
      if (x === undefined) continue;
      taken.push([x, y, wide]);
      const plain = box.predicted ? [INK, box.colour] : [box.colour, INK];
      const [ground, ink] = box.alarm ? [ALARM, "#fff"] : plain;
      pen.fillStyle = ground;
      pen.fillRect(x, y, wide, tall);
      pen.fillStyle = ink;
      pen.fillText(box.caption, x + 4, y + tall / 2 + 0.5, wide - 8);
    }
  }

  // The smallest of the boxes that are drawn around a point of the frame.
  boxAt(x, y) {
    let [best, least] = [null, Infinity];
    for (const box of this.look.boxes) {
      const [left, top, right, bottom] = this.edges(box) ?? [];
      const area = (right - left) * (bottom - top);
      if (x >= left && x <= right && y >= top && y <= bottom && area < least) {
        [best, least] = [box, area];
      }
    }
    return best;
  }
}
