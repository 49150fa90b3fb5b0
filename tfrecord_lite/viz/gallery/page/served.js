// The data source of a served gallery, which asks the server for what is on the screen.
// `offline.js` describes the methods.

const IDS_PER_REQUEST = 500;
const MAX_CACHED_RECORDS = 400;
const MAX_CACHED_PAGES = 40;
const EXAMPLES = 5;
const RETRY_MS = 1000;
const STATUS_POLL_MS = 2000;
// A tunnel that has stalled never ends its requests.
const TIMEOUT_MS = 30_000;
const UNREACHABLE =
  "The server does not answer. If it has stopped, start it again and open its new address.";

class RequestError extends Error {}

async function request(path, parameters) {
  let response;
  try {
    const signal = AbortSignal.timeout(TIMEOUT_MS);
    response = await fetch(`${path}?${new URLSearchParams(parameters)}`, { signal });
    if (response.ok) return await response.json();
  } catch {
    throw new RequestError(UNREACHABLE);
  }
  const reason = await response.text().catch(() => "");
  throw new RequestError(reason || UNREACHABLE);
}

const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

// Repeats a request until it succeeds or is no longer wanted.
async function retried(attempt, signal) {
  try {
    for (;;) {
      signal?.throwIfAborted();
      try {
        return await attempt();
      } catch (error) {
        if (!(error instanceof RequestError)) throw error;
        statusLine.setFailure(attempt, error.message);
      }
      await pause(RETRY_MS);
    }
  } finally {
    statusLine.setFailure(attempt, null);
  }
}

// Requests for records wait here, where one that has scrolled away costs the server nothing.
class RequestQueue {
  waiting = [];

  constructor(size) {
    this.free = size;
  }

  record(parameters, signal) {
    return retried(() => this.attempt(parameters, signal), signal);
  }

  async attempt(parameters, signal) {
    if (this.free) this.free--;
    else await new Promise((resolve) => this.waiting.push(resolve));
    try {
      signal?.throwIfAborted();
      return await request("record", parameters);
    } finally {
      if (this.waiting.length) this.waiting.shift()();
      else this.free++;
    }
  }
}

// A map keeps the order of insertion, so its first key is the oldest.
function remember(cache, key, value, maxSize) {
  cache.delete(key);
  cache.set(key, value);
  if (cache.size > maxSize) cache.delete(cache.keys().next().value);
  return value;
}

// Findings that compare records, such as duplicates, exist only once the server has counted it.
function isOutdated(record) {
  return record.isUnchecked && record.id <= overview.lastCountedId;
}

class ServedSource {
  thumbnails = new Map();
  thumbnailQueue = new RequestQueue(3);
  enlargedQueue = new RequestQueue(1);

  // The server can stop, or a file can change, while the page has nothing else to ask.
  async watch() {
    for (;;) {
      await pause(STATUS_POLL_MS);
      const status = await retried(() => request("status"));
      if (overview) overview.status = status;
      statusLine.show();
    }
  }

  overview(step) {
    return request("overview", { step });
  }

  async list(query) {
    const parameters = { query: JSON.stringify(query), limit: IDS_PER_REQUEST };
    const { ids, ...listing } = await request("list", parameters);
    // Later requests are about the same records, even if the server has read more since.
    parameters.rows = listing.rows;
    const pages = new Map([[0, { ids }]]);
    return {
      ...listing,
      async idAt(position) {
        const start = position - (position % IDS_PER_REQUEST);
        const page = pages.get(start) ?? retried(() => request("list", { ...parameters, start }));
        return (await remember(pages, start, page, MAX_CACHED_PAGES)).ids[position - start];
      },
      async positionOf(id) {
        if (ids.includes(id)) return ids.indexOf(id);
        const find = () => request("list", { ...parameters, limit: 0, find: id });
        return (await retried(find)).position;
      },
    };
  }

  async record(id, { isEnlarged = false, signal } = {}) {
    if (isEnlarged) return this.enlargedQueue.record({ id, size: "full" }, signal);
    let record = this.thumbnails.get(id);
    if (!record || isOutdated(record)) {
      record = await this.thumbnailQueue.record({ id }, signal);
    }
    return record && remember(this.thumbnails, id, record, MAX_CACHED_RECORDS);
  }

  examples(listing) {
    const recordAt = async (_, position) => this.record(await listing.idAt(position));
    return Promise.all(Array.from({ length: Math.min(listing.count, EXAMPLES) }, recordAt));
  }

  imageUrl(image) {
    return image;
  }
}
