// The data source of a served gallery, which asks the server for what is on the screen.
// `offline.js` describes the methods.

const IDS_PER_REQUEST = 500;
const MAX_CACHED_RECORDS = 400;
const MAX_CACHED_PAGES = 40;
const EXAMPLES = 5;

async function request(path, parameters) {
  const response = await fetch(`${path}?${new URLSearchParams(parameters)}`);
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

// Requests for records wait here, where one that has scrolled away costs the server nothing.
class RequestQueue {
  waiting = [];

  constructor(size) {
    this.free = size;
  }

  async record(parameters, signal) {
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

  overview(step) {
    return request("overview", { step });
  }

  async list(query) {
    const parameters = { query: JSON.stringify(query), limit: IDS_PER_REQUEST };
    const { ids, rows, ...listing } = await request("list", parameters);
    // Later requests are about the same records, even if the server has read more since.
    parameters.rows = rows;
    const pages = new Map([[0, { ids }]]);
    return {
      ...listing,
      async idAt(position) {
        const start = position - (position % IDS_PER_REQUEST);
        const page = pages.get(start) ?? request("list", { ...parameters, start });
        return (await remember(pages, start, page, MAX_CACHED_PAGES)).ids[position - start];
      },
      async positionOf(id) {
        if (ids.includes(id)) return ids.indexOf(id);
        return (await request("list", { ...parameters, limit: 0, find: id })).position;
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
