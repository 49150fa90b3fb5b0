// Where the user was in each list and in the summary, so that coming back finds the same place.

const SUMMARY_VIEW = "summary";

// A list stays the same list when the slider moves or a layer is hidden.
function listNameOf(state) {
  const { step, hidden, ...filters } = queryOf(state);
  return JSON.stringify(filters);
}

const viewNameOf = (state) => (state.showsSummary ? SUMMARY_VIEW : listNameOf(state));

const places = {
  saved: new Map(),
  // The view on the screen. Null while the next one is on its way.
  shown: viewNameOf(state),

  // Call it while the page still shows the state `before`.
  leave(before, isFromHistory) {
    if (viewNameOf(before) === viewNameOf(state)) return;
    if (this.shown) this.saved.set(this.shown, before.showsSummary ? scrollY : grid.place());
    this.shown = null;
    // A list that is chosen anew starts at its top.
    const list = listNameOf(state);
    if (!isFromHistory && list !== listNameOf(before)) this.saved.delete(list);
  },

  // Call it when the page shows the state `wanted`.
  arrive(wanted) {
    if (this.shown || viewNameOf(wanted) !== viewNameOf(state)) return;
    this.shown = viewNameOf(wanted);
    const place = this.saved.get(this.shown);
    if (wanted.showsSummary) return scrollTo(0, place ?? 0);
    if (place) return grid.scrollToPlace(place);
    scrollTo(0, 0);
    grid.scroll.shift = grid.current = 0;
    grid.update();
  },
};
