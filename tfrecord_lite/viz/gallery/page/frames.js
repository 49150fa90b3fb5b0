// Shows one record in a frame: its image, with its boxes on a canvas over it.

const MAX_ZOOM = 32;

function storedImage(image) {
  const src = source.imageUrl(image);
  return Object.assign(element("img", ""), { src, alt: "", draggable: false });
}

class Frame {
  constructor(container, record, { isThumbnail }) {
    Object.assign(this, { container, record, isThumbnail });
    this.image =
      record.image === null ? element("span", "blank", "no image") : storedImage(record.image);
    if (record.image !== null) this.image.alt = record.title;
    this.masks = new Map();
    this.canvas = element("canvas", "");
    this.zoom = 1;
    container.replaceChildren(this.image, this.canvas);
  }

  // The enlarged view keeps a margin, in which boxes that leave the image stay visible.
  resize(width, height) {
    this.size = { width, height };
    this.margin = this.isThumbnail ? 0 : Math.min(28, width / 40);
    this.place(this.area?.left ?? 0, this.area?.top ?? 0);
  }

  // An image that fits is centred. A larger one goes as near to this corner as leaves no gap.
  place(left, top) {
    const { size, margin } = this;
    const [columns, rows] = this.record.canvasSize;
    const fit = Math.min((size.width - 2 * margin) / columns, (size.height - 2 * margin) / rows);
    const [width, height] = [columns * fit * this.zoom, rows * fit * this.zoom];
    const start = (wanted, spare) =>
      spare >= 2 * margin ? spare / 2 : clamp(wanted, spare - margin, margin);
    left = start(left, size.width - width);
    top = start(top, size.height - height);
    this.area = { left, top, width, height };
    this.image.classList.toggle("pixelated", width >= 3 * columns);
    for (const [side, length] of Object.entries(this.area)) this.image.style[side] = `${length}px`;
  }

  // The image's point at (x, y) stays where it is.
  zoomBy(factor, x = this.size.width / 2, y = this.size.height / 2) {
    const change = clamp(this.zoom * factor, 1, MAX_ZOOM) / this.zoom;
    this.zoom *= change;
    this.place(x - (x - this.area.left) * change, y - (y - this.area.top) * change);
  }

  moveBy(x, y) {
    this.place(this.area.left + x, this.area.top + y);
  }

  // `display` has `boxes` and `isDimmed(box)`, and may have a `highlighted` box.
  paint(display) {
    const { width, height } = this.size;
    this.canvas.width = Math.round(width * devicePixelRatio);
    this.canvas.height = Math.round(height * devicePixelRatio);
    const context = this.canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    this.display = display;
    if (isShown("masks")) this.paintClassMask(context);
    for (const box of display.boxes) {
      context.globalAlpha = display.isDimmed(box) ? 0.2 : 1;
      if (isShown("masks")) this.paintMask(context, this.loaded(box.mask));
      this.paintBox(context, box);
    }
    context.globalAlpha = 1;
    const labeller = new Labeller(context, this);
    labeller.paint(display);
    if (!this.isThumbnail && isShown("labels")) paintKeypointNames(context, this, labeller.taken);
  }

  // A mask's image, if it has loaded. When it does, the frame is painted again.
  loaded(image) {
    if (image === undefined) return null;
    if (!this.masks.has(image)) this.masks.set(image, storedImage(image));
    const mask = this.masks.get(image);
    if (mask.complete && mask.naturalWidth) return mask;
    mask.onload = () => this.paintSoon();
    return null;
  }

  paintMask(context, mask) {
    if (!mask) return;
    const { left, top, width, height } = this.area;
    context.imageSmoothingEnabled = width < 3 * mask.width;
    context.drawImage(mask, left, top, width, height);
  }

  paintClassMask(context) {
    const image = this.loaded(this.record.classMask);
    if (image) this.classMask ??= new ClassMask(image, this.record.maskClasses);
    this.paintMask(context, this.classMask?.tinted());
  }

  // The name of the keypoint, or else of the mask's class, at this point of the frame.
  nameAt(x, y) {
    const { left, top, width, height } = this.area;
    const found = isShown("masks") && this.classMask?.classAt((x - left) / width, (y - top) / height);
    return keypointAt(this, x, y)?.name ?? (found ? maskClassName(found) : "");
  }

  paintSoon() {
    cancelAnimationFrame(this.request);
    this.request = requestAnimationFrame(() => this.paint(this.display));
  }

  // A coordinate far outside the frame is moved to just outside it, to keep lines short.
  point(x, y) {
    const { left, top, width, height } = this.area;
    return [
      clamp(left + x * width, -20, this.size.width + 20),
      clamp(top + y * height, -20, this.size.height + 20),
    ];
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
    paintKeypoints(context, this, box, lineWidth);
  }

  // The drawn boxes within `reach` of this point of the frame, the smallest first.
  boxesAt(x, y, reach = 0) {
    const areas = new Map();
    for (const box of this.display.boxes) {
      const [left, top, right, bottom] = this.edges(box) ?? [];
      if (x >= left - reach && x <= right + reach && y >= top - reach && y <= bottom + reach) {
        areas.set(box, (right - left) * (bottom - top));
      }
    }
    return [...areas.keys()].sort((a, b) => areas.get(a) - areas.get(b));
  }
}
