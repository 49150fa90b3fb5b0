// Keypoints and their skeleton. `viz/keypoints.py` gives their names, and the colours of the sides.

const KEYPOINT_REACH_PIXELS = 8;

function paintKeypoints(context, frame, box, lineWidth) {
  const points = (box.keypoints ?? []).map(({ x, y }) => frame.point(x, y));
  for (const [start, end, colour] of box.skeleton ?? []) {
    Object.assign(context, { strokeStyle: colour, lineWidth });
    context.stroke(new Path2D(`M${points[start]}L${points[end]}`));
  }
  box.keypoints?.forEach(({ colour, isVisible }, position) => {
    const [fill, edge] = isVisible ? [colour, DARK_TEXT] : [DARK_TEXT, colour];
    Object.assign(context, { fillStyle: fill, strokeStyle: edge, lineWidth: lineWidth / 2 });
    context.beginPath();
    context.arc(...points[position], lineWidth * 1.8, 0, 2 * Math.PI);
    context.fill();
    context.stroke();
  });
}

// The box whose keypoints are named and listed: the highlighted one, or else the first with any.
const boxWithNamedKeypoints = ({ boxes, highlighted }) =>
  highlighted ?? boxes.find((box) => box.keypoints);

// A name that has no room is left out. Zooming in, or pointing at its keypoint, shows it.
function paintKeypointNames(context, frame, taken) {
  Object.assign(context, { font: "600 12px system-ui, sans-serif", textBaseline: "middle" });
  Object.assign(context, { strokeStyle: DARK_TEXT, lineWidth: 3, lineJoin: "round" });
  const keypoints = boxWithNamedKeypoints(frame.display)?.keypoints ?? [];
  const points = keypoints.map(({ x, y }) => frame.point(x, y));
  const middle = sum(points.map(([x]) => x)) / points.length;
  taken = [...taken, ...points.map(([x, y]) => [x - 4, y - 4, x + 4, y + 4])];
  keypoints.forEach(({ name, colour }, position) => {
    const [x, y] = points[position];
    if (x < 0 || x > frame.size.width) return;
    const { width } = context.measureText(name);
    const starts = x < middle ? [x - 8 - width, x + 8] : [x + 8, x - 8 - width];
    const label = starts
      .map((left) => [left, y - 7, left + width, y + 7])
      .find((each) => taken.every((other) => !overlap(each, other)));
    if (!label) return;
    taken.push(label);
    context.fillStyle = colour;
    context.strokeText(name, label[0], y);
    context.fillText(name, label[0], y);
  });
}

// The nearest drawn keypoint, if one is within reach of this point of the frame.
function keypointAt(frame, x, y) {
  const distance = (keypoint) => {
    const [column, row] = frame.point(keypoint.x, keypoint.y);
    return Math.hypot(column - x, row - y);
  };
  return frame.display.boxes
    .flatMap((box) => box.keypoints ?? [])
    .filter((keypoint) => distance(keypoint) <= KEYPOINT_REACH_PIXELS)
    .sort((a, b) => distance(a) - distance(b))[0];
}

function showKeypointTable(record, box) {
  const section = byId("keypoints");
  section.hidden = !box?.keypoints;
  if (section.hidden || section.box === box) return;
  section.box = box;
  const kind = box.predicted ? "prediction" : "box";
  setText(section.querySelector("h2 span"), `of ${kind} ${box.number}, with pixels in brackets`);
  const lines = box.keypoints.map(({ x, y, name, colour, isVisible }) => {
    const pixels = record.size?.map((length, axis) => Math.round(length * [x, y][axis]));
    const place = `${x.toFixed(4)}, ${y.toFixed(4)}${pixels ? ` (${pixels.join(", ")})` : ""}`;
    const text = element("span", "", isVisible ? name : `${name} (hidden)`);
    return element("li", "", swatch(colour), text, place);
  });
  section.lastElementChild.replaceChildren(...lines);
}
