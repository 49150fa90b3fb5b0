// Keeps the page in step with the state and the data source. This script comes last.

const POLL_MS = 700;
// The server tests a condition only while it is being asked for the result.
const CONDITION_POLL_MS = 30;

const source = config.isServed ? new ServedSource() : new OfflineSource();
let overview = null;
let aliases = new Map();
let listing = { count: 0, isPartial: true };

const updates = {
  running: null,
  isRequested: false,

  // One update runs at a time. Changes that come meanwhile are covered by one more.
  request() {
    this.isRequested = true;
    this.running ??= this.runAll();
    return this.running;
  },

  async runAll() {
    clearTimeout(this.timer);
    try {
      while (this.isRequested) {
        this.isRequested = false;
        await this.run(state);
      }
      statusLine.setFailure(this, null);
      if (!overview.isComplete || listing.isPartial) {
        const delay = listing.isTestingCondition ? CONDITION_POLL_MS : POLL_MS;
        this.timer = setTimeout(() => this.request(), delay);
      }
    } catch (error) {
      if (error instanceof RequestError) {
        statusLine.setFailure(this, error.message);
        this.timer = setTimeout(() => this.request(), RETRY_MS);
      } else showFailure(error);
    }
    this.running = null;
    byId("grid").ariaBusy = false;
  },

  async run(wanted) {
    const step = stepOf(wanted.score);
    if (!overview?.isComplete || step !== this.step) {
      overview = await source.overview(step);
      aliases = new Map(overview.aliases);
      this.step = step;
    }
    const query = queryOf(wanted);
    const key = JSON.stringify(query);
    let place;
    // New records land all over a sorted list, so it waits while the user is in the middle of it.
    const isAtEitherEnd = grid.isAtStart() || grid.cards.has(listing.count - 1);
    const mayReorder = wanted.enlarged === null && (isAtEitherEnd || overview.isComplete);
    const mayChange = query.order === "source" || mayReorder;
    if (key !== this.query || (listing.isPartial && (mayChange || !listing.count))) {
      const next = await source.list(query);
      if (!grid.shape && next.count) grid.takeShapeFrom(await source.examples(next));
      if (key !== this.query && wanted.enlarged === null) {
        // In "Worst first" the slider moves every record, so the user keeps the rank instead.
        const followsRecord = places.shown && !wanted.showsSummary && query.order !== "errors";
        if (followsRecord) place = await grid.placeIn(next);
        grid.clear();
      }
      [listing, this.query] = [next, key];
    }
    controls.showOverview();
    controls.showListing();
    statusLine.show();
    if (state.showsSummary) showSummary();
    grid.arrange();
    if (place && places.shown) grid.scrollToPlace(place);
    places.arrive(wanted);
    const look = JSON.stringify([state, overview.aliases, overview.isScored]);
    if (look !== this.look) grid.paint();
    if (look !== this.look || viewer.isMissing) viewer.update().catch(showFailure);
    else if (viewer.record && viewer.listing !== listing) viewer.locate().catch(showFailure);
    this.look = look;
  },
};

function showFailure(error) {
  if (error.name === "AbortError") return;
  showText("problem", error.message);
  console.error(error);
}

async function goToResults() {
  if (state.showsSummary) setFilter({});
  await updates.running;
  if (isNarrow.matches) byId("filters").open = false;
  grid.focus(0);
}

function onKey(event) {
  if (event.defaultPrevented) return;
  if (byId("viewer").open) return viewer.onKey(event);
  const { target, key } = event;
  if (target.matches("#search, #where, #jump") || event.ctrlKey || event.metaKey) return;
  if (key === "/") {
    event.preventDefault();
    byId("filters").open = true;
    byId("search").focus();
    byId("search").select();
  } else if (!state.showsSummary && !target.matches("select, [type=range]")) {
    if (key.startsWith("Arrow") || target === document.body) grid.onKey(event);
  }
}

function onStateChange(before, { isFromHistory = false } = {}) {
  if (before) places.leave(before, isFromHistory);
  controls.showState();
  byId("grid").ariaBusy = true;
  // Closing must not wait for the server.
  if (state.enlarged === null) viewer.close();
  updates.request();
}

controls.start();
grid.start();
viewer.start();
address.start(onStateChange);
document.onkeydown = onKey;
onStateChange();
source.watch?.();
