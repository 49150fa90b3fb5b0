// A record's class mask. Each pixel of its image is a position in `record.maskClasses`.

const [MASK_OPACITY, DIMMED_MASK_OPACITY] = [105, 25];

class ClassMask {
  constructor(image, classes) {
    const { naturalWidth: width, naturalHeight: height } = image;
    this.classes = classes;
    this.canvas = Object.assign(element("canvas", ""), { width, height });
    const context = this.canvas.getContext("2d", { willReadFrequently: true });
    context.drawImage(image, 0, 0);
    const { data } = context.getImageData(0, 0, width, height);
    this.positions = new Uint8Array(width * height).map((_, pixel) => data[4 * pixel]);
  }

  // The mask in its colours. Classes that the filter does not ask for are dimmed.
  tinted() {
    const palette = this.classes.flatMap(({ name, colour }) => {
      if (!colour) return [0, 0, 0, 0];
      const isWanted = !state.classes.length || state.classes.includes(className(name));
      const channels = colour.match(/\w\w/g).map((hex) => parseInt(hex, 16));
      return [...channels, isWanted ? MASK_OPACITY : DIMMED_MASK_OPACITY];
    });
    if (String(palette) !== this.palette) {
      this.palette = String(palette);
      const colours = new Uint32Array(Uint8Array.from(palette).buffer);
      const image = new ImageData(this.canvas.width, this.canvas.height);
      const pixels = new Uint32Array(image.data.buffer);
      this.positions.forEach((position, pixel) => (pixels[pixel] = colours[position]));
      this.canvas.getContext("2d").putImageData(image, 0, 0);
    }
    return this.canvas;
  }

  // `x` and `y` run from 0 to 1.
  classAt(x, y) {
    const { width, height } = this.canvas;
    if (x < 0 || x >= 1 || y < 0 || y >= 1) return undefined;
    return this.classes[this.positions[Math.floor(y * height) * width + Math.floor(x * width)]];
  }
}

function maskClassName({ name, label }) {
  return className(name) === `id ${label}` ? name : `${className(name)} (id ${label})`;
}

function showMaskLegend(record) {
  const lines = (record?.maskClasses ?? []).map((each) => {
    const percent = each.share < 0.001 ? "< 0.1" : (100 * each.share).toFixed(1);
    const name = element("span", "", maskClassName(each));
    return element("li", "", swatch(each.colour ?? "none"), name, `${percent}%`);
  });
  byId("mask-legend").hidden = !lines.length;
  byId("mask-legend").lastElementChild.replaceChildren(...lines);
}
