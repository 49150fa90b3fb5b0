"""Reading the gallery's page in a browser."""

IS_SETTLED = """() => document.querySelector("#grid").ariaBusy === "false"
  && !document.querySelector(".card.loading")"""
# Whether an element can be seen whole, and nothing lies over it.
IS_IN_VIEW = """(node) => {
  const { left, right, top, bottom } = node.getBoundingClientRect();
  const isTopmost = (y) => node.contains(document.elementFromPoint((left + right) / 2, y));
  return isTopmost(top + 2) && isTopmost(bottom - 2);
}"""


def settle(page):
    page.wait_for_function(IS_SETTLED)
    return page


def ids(page):
    """The numbers of the records that are in the document."""
    cards = settle(page).locator(".card")
    return cards.evaluate_all("(cards) => cards.map((card) => Number(card.dataset.id))")


def choice(page, name):
    return page.locator("aside").get_by_title(name, exact=True)


def counts(page, section):
    """The sidebar's counts, by name."""
    buttons = settle(page).locator(f"#{section} .choice")
    return dict(buttons.evaluate_all("(all) => all.map((b) => [b.title, b.lastChild.textContent])"))


def card(page, id):
    return page.locator(f".card[data-id='{id}']")


def enlarge(page, id):
    card(page, id).click()
    return wait_for_enlarged(page, id)


def wait_for_enlarged(page, id):
    page.wait_for_selector(f"#viewer-details:has-text(', record {id}')")
    return settle(page)


def table(page):
    return [row.split() for row in settle(page).locator("#boxes tbody tr").all_inner_texts()]


def point_in_image(page, x, y):
    """The window's coordinates of a point of the enlarged image, given from 0 to 1."""
    image = page.locator("#stage img").bounding_box()
    return image["x"] + x * image["width"], image["y"] + y * image["height"]
