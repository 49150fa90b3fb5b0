// Scrolling through a list that may be taller than a browser lets an element be.
//
// The element's height is capped. `top` is the position in the whole list, and `shift` is how far
// that is ahead of the position in the element. The wheel and the keys move `top` pixel by pixel,
// and dragging the scroll bar moves it in proportion.

// Firefox's limit is about 17 million pixels, and screen scaling lowers Chromium's 33 million.
const MAX_ELEMENT_HEIGHT = 4_000_000;
// Within this distance of either end, list and element scroll alike.
const END_ZONE = 100_000;
const SCROLL_PAUSE_MS = 200;

class LongScroll {
  shift = 0;
  height = 0;

  constructor(container, onScroll) {
    this.container = container;
    this.lastTop = this.elementTop;
    addEventListener("scroll", () => {
      if (!container.offsetParent) return;
      this.follow();
      onScroll();
      clearTimeout(this.timer);
      // Small steps let the scroll bar drift from where it belongs.
      this.timer = setTimeout(() => {
        if (!container.offsetParent || !this.excess) return;
        this.scrollTo(this.top);
        onScroll();
      }, SCROLL_PAUSE_MS);
    });
  }

  // Negative while the element starts below the top of the window.
  get elementTop() {
    return -this.container.getBoundingClientRect().top;
  }

  get top() {
    return this.elementTop + this.shift;
  }

  get excess() {
    return Math.max(this.height - MAX_ELEMENT_HEIGHT, 0);
  }

  setHeight(height) {
    if (height === this.height) return;
    const { top, excess } = this;
    this.height = height;
    this.container.style.height = `${height - this.excess}px`;
    if (excess || this.excess) this.scrollTo(Math.min(top, height));
  }

  scrollTo(top) {
    const shift = this.shiftAt(top, this.height);
    scrollBy(0, top - shift - this.elementTop);
    this.lastTop = this.elementTop;
    // The browser rounds the position, which must not move the list.
    this.shift = shift > 0 && shift < this.excess ? top - this.lastTop : shift;
  }

  follow() {
    const { elementTop } = this;
    const isJump = Math.abs(elementTop - this.lastTop) > 3 * innerHeight;
    const isAtEnd = elementTop <= 0 || elementTop + innerHeight >= MAX_ELEMENT_HEIGHT;
    if (isJump || isAtEnd) this.shift = this.shiftAt(elementTop, MAX_ELEMENT_HEIGHT);
    this.lastTop = elementTop;
  }

  // The shift grows from 0 to the excess between the two end zones of something this tall.
  shiftAt(top, height) {
    if (!this.excess) return 0;
    return Math.round(this.excess * clamp((top - END_ZONE) / (height - 2 * END_ZONE), 0, 1));
  }
}
