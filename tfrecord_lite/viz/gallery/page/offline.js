// The data source of a gallery file, which holds all its records.
//
// A source has these methods. `served.js` is the other one.
//   overview(step)        the counts of the whole dataset, at that score threshold
//   list(query)           {count, isPartial, problem, warnings, idAt(position), positionOf(id)}
//   record(id, options)   one record, or null if there is none with that id
//   examples(listing)     some records, from which the grid takes the shape of its tiles
//   imageUrl(image)       the URL of an image or a mask of a record

class OfflineSource {
  constructor() {
    this.data = JSON.parse(byId("overview").textContent);
    this.records = JSON.parse(byId("record-data").textContent);
    this.recordsById = new Map(this.records.map((record) => [record.id, record]));
  }

  async overview(step) {
    return { ...this.data, counts: this.data.counts[Math.min(step, this.data.counts.length - 1)] };
  }

  async list(query) {
    const tests = testsOf(query);
    let listed = this.records.filter((record) => tests.every((test) => test(record)));
    if (query.order !== "source") {
      const keyOf = {
        errors: (record) => -errorsOf(record, query.step),
        shuffle: (record) => shuffleKey(record.id, query.seed),
      }[query.order];
      const keys = new Map(listed.map((record) => [record, keyOf(record)]));
      listed = listed.sort((a, b) => keys.get(a) - keys.get(b));
    }
    const ids = listed.map((record) => record.id);
    return {
      count: ids.length,
      isPartial: false,
      idAt: async (position) => ids[position],
      positionOf: async (id) => ids.indexOf(id),
    };
  }

  async record(id) {
    return this.recordsById.get(id) ?? null;
  }

  async examples() {
    return this.records;
  }

  imageUrl(image) {
    return byId(`image-${image}`).textContent;
  }
}

// These tests follow `viz/gallery/filters.py`, and the browser tests run on both.
function testsOf({ search, classes, codes, outcomes, cell, step, hidden }) {
  const hasFact = (test) => (record) => factsAt(record, step).some(test);
  const hasClass = (test) =>
    hasFact(
      ({ kind, name }) =>
        ["class", "truth", "predictions"].includes(kind) && !hidden.includes(kind) && test(name),
    );
  const hasCell = (test) =>
    hasFact(({ kind, name, other }) => kind === "cell" && test(name, other));
  const isChosen = (name) => !classes.length || classes.includes(name);
  const tests = [];
  if (/^#\d+$/.test(search)) {
    tests.push((record) => record.id === Number(search.slice(1)));
  } else if (search) {
    const phrase = searchText(search);
    const hasPhrase = (text) => searchText(text).includes(phrase);
    tests.push((record) => hasPhrase(record.title) || hasClass(hasPhrase)(record));
  }
  if (codes.length) {
    tests.push(hasFact(({ kind, name }) => kind === "finding" && codes.includes(name)));
  }
  if (outcomes.length) {
    const isWanted = ([outcome, name]) => outcomes.includes(outcome) && isChosen(name);
    tests.push(hasCell((truth, predicted) => outcomesOfCell(truth, predicted).some(isWanted)));
  } else if (classes.length) {
    tests.push(hasClass(isChosen));
  }
  if (cell) tests.push(hasCell((truth, predicted) => truth === cell[0] && predicted === cell[1]));
  return tests;
}

// Spaces, hyphens and underscores are alike, so that "white queen" finds "white-queen".
function searchText(text) {
  return text.normalize("NFKC").toLowerCase().replace(/[\s_-]+/g, " ");
}

function errorsOf(record, step) {
  const counts = outcomeCounts(record, step);
  return counts.false + counts.missed;
}

// A hash, so that a seed in a shared URL gives everybody the same order.
function shuffleKey(id, seed) {
  let key = id + Math.imul(seed, 0x9e3779b9);
  key = Math.imul(key ^ (key >>> 16), 0x85ebca6b);
  key = Math.imul(key ^ (key >>> 13), 0xc2b2ae35);
  return (key ^ (key >>> 16)) >>> 0;
}
