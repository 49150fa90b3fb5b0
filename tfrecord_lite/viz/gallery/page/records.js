// What a record shows under the current state. `viz/gallery/cards.py` and `viz/gallery/filters.py` make its data.

// A class that has only an id in one record may have a name in another.
const className = (name) => aliases.get(name) ?? name;
const boxName = (box) => box.name ?? className(box.class);

function captionOf(box) {
  const score = "score" in box ? ` ${Number(box.score).toFixed(2)}` : "";
  return boxName(box) + score + (box.edgeError ? ` (${box.edgeError})` : "");
}

// Scores are float32, in which 0.7 is a little less than the slider's 0.7.
const isBelowThreshold = (score) => Math.fround(score) < Math.fround(state.score);

function isVisible(box) {
  if (!box.predicted) return isShown("truth");
  return isShown("predictions") && !isBelowThreshold(box.score);
}

// "correct", "false", "missed", or undefined for a box that is not scored, such as a crowd.
function outcomeOf(box) {
  if (!overview.isScored || !box.outcome) return undefined;
  return "foundAt" in box && isBelowThreshold(box.foundAt) ? "missed" : box.outcome;
}

function factsAt(record, step) {
  return record.facts
    .filter(([, , , start, stop]) => start <= step && step < stop)
    .map(([kind, name, other, , , count]) => ({
      kind,
      name: className(name),
      other: className(other),
      count,
    }));
}

// Pairs of an outcome and its class. Confusing two classes is both a false and a missed box.
function outcomesOfCell(truth, predicted) {
  if (truth === predicted) return [["correct", truth]];
  return [["false", predicted], ["missed", truth]].filter(([, name]) => name !== null);
}

// `cells` are triples of a true class, a predicted class and a count.
function countOutcomes(cells) {
  const counts = { correct: 0, false: 0, missed: 0 };
  for (const [truth, predicted, count] of cells) {
    for (const [outcome] of outcomesOfCell(truth, predicted)) counts[outcome] += count;
  }
  return counts;
}

function outcomeCounts(record, step) {
  const cells = factsAt(record, step).filter(({ kind }) => kind === "cell");
  return countOutcomes(cells.map(({ name, other, count }) => [name, other, count]));
}

function isWanted(box) {
  const { classes, outcomes, cell } = state;
  const [name, outcome] = [className(box.class), outcomeOf(box)];
  if (classes.length && !classes.includes(name)) return false;
  if (outcomes.length && !outcomes.includes(outcome)) return false;
  return !cell || (Boolean(outcome) && cellOf(box).every((each, side) => each === cell[side]));
}

// The cell of the confusion matrix in which a scored box counts.
function cellOf(box) {
  const name = className(box.class);
  if (outcomeOf(box) === "correct") return [name, name];
  const { other, above, upTo } = box.confusion ?? {};
  const isConfused = box.confusion && isBelowThreshold(above) && !isBelowThreshold(upTo);
  const otherName = isConfused ? className(other) : null;
  return box.predicted ? [otherName, name] : [name, otherName];
}

// What a frame draws. Boxes that the filters do not ask for are dimmed.
function displayOf(record) {
  return { boxes: record.boxes.filter(isVisible), isDimmed: (box) => !isWanted(box) };
}
