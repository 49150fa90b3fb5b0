// The status line: what is partial, selected, out of date or unreachable.

const statusLine = {
  // The message of each request that has failed and will be tried again.
  failures: new Map(),

  setFailure(key, message) {
    if (message) this.failures.set(key, message);
    else if (!this.failures.delete(key)) return;
    this.show();
  },

  show() {
    const [failure] = this.failures.values();
    const parts = {
      unreachable: failure && `${failure} What is shown may be out of date. Trying again…`,
      partial: overview && !overview.isComplete && this.progress(),
      "list-scope": this.listScope(),
      "source-status": [...(overview?.status ?? []), ...(listing.warnings ?? [])].join(" "),
    };
    for (const [id, text] of Object.entries(parts)) showText(id, text);
    showText("viewer-status", Object.values(parts).filter(Boolean).join(" "));
    byId("status").hidden = !Object.values(parts).some(Boolean);
    byId("more").hidden = !listing.isPartial || !listing.count;
    document.body.classList.toggle("partial", !overview?.isComplete);
    const isStale = Boolean(failure) && updates.query !== JSON.stringify(queryOf(state));
    byId("records").classList.toggle("stale", isStale);
    if (isStale) setText(byId("filtered-text"), "Not applied yet:");
  },

  progress() {
    const { counted: done, records, isRead } = overview;
    const share = isRead ? `, ${Math.floor((100 * done) / (records || 1))}% of all` : "";
    return `Counts are partial: ${counted(done, "record")} so far${share}.`;
  },

  listScope() {
    if (!listing.isPartial || state.showsSummary || !(listing.rows < overview?.records)) return "";
    return `This list covers the first ${counted(listing.rows, "record")}.`;
  },
};

function showText(id, text) {
  byId(id).hidden = !text;
  setText(byId(id), text || "");
}
