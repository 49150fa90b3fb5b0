// Small parts that the whole page uses. Text from the data enters it only as text nodes.

const SEVERITIES = ["error", "warning", "note"];
const DARK_TEXT = "#11141a";
// Each outcome has its own shape and symbol, so that it can be told without its colour.
// The paths fill a square of 16.
const OUTCOMES = {
  correct: {
    colour: "#4ade80",
    shape: "M8 .5a7.5 7.5 0 1 0 .01 0z",
    symbol: "M4.5 8.3l2.4 2.4 4.6-5",
  },
  false: { colour: "#ff7b84", shape: "M1 1h14v14H1z", symbol: "M5 5l6 6m0-6l-6 6" },
  missed: { colour: "#ffc857", shape: "M8 .3L16 15H0z", symbol: "M8 6v3.4m0 3v.1" },
};

const byId = (id) => document.getElementById(id);
const config = JSON.parse(byId("config").textContent);

const formatNumber = (value) => value.toLocaleString("en");
const counted = (value, one, many = `${one}s`) =>
  `${formatNumber(value)} ${value === 1 ? one : many}`;
const clamp = (value, min, max) => Math.max(min, Math.min(max, value));
const sum = (values) => values.reduce((total, value) => total + value, 0);
const bySeverity = (a, b) => SEVERITIES.indexOf(a.severity) - SEVERITIES.indexOf(b.severity);
const byName = new Intl.Collator("en", { numeric: true }).compare;
const hasModifier = (event) => event.altKey || event.ctrlKey || event.metaKey;

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

function svgElement(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

// Replacing a text by the same text would end the user's selection of it.
function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

function swatch(colour) {
  const node = element("i", "swatch");
  node.style.background = colour;
  return node;
}

function outcomeIcon(outcome) {
  const { colour, shape, symbol } = OUTCOMES[outcome];
  return svgElement(
    "svg",
    { class: "mark", viewBox: "0 0 16 16", "aria-hidden": true },
    svgElement("path", { d: shape, fill: colour }),
    svgElement("path", { d: symbol, class: "symbol" }),
  );
}

// A name on one line. If it is too long it loses its middle, as names often differ only at the end.
function shortenedName(name, endLength) {
  const letters = [...name];
  const cut = letters.length > endLength ? letters.length - endLength : 0;
  const [start, end] = [letters.slice(0, cut).join(""), letters.slice(cut).join("")];
  const last = element("span", "end", element("bdi", "", end));
  const node = element("span", "name", element("span", "start", start), last);
  node.dir = "auto";
  return node;
}

// Findings with one code make one block: the first, its fix, and the others folded away.
function findingLines(findings) {
  const groups = new Map();
  for (const finding of findings) {
    const key = finding.code || finding;
    groups.set(key, [...(groups.get(key) ?? []), finding]);
  }
  return [...groups.values()].map(([{ severity, code, message }, ...others]) => {
    const block = element("div", `finding ${severity}`, message);
    if (!code) return block;
    block.prepend(element("b", "", code), " ");
    block.append(element("small", "", config.fixes[code] ?? ""));
    const command = overview.commands[code];
    if (command) block.append(element("code", "command", command));
    if (others.length) {
      const heading = element("summary", "", `${formatNumber(others.length)} more like it`);
      const lines = others.map((other) => element("p", "", other.message));
      block.append(element("details", "", heading, ...lines));
    }
    return block;
  });
}
