// Every element is made here, and a string can only become a text node: SQL and keys are never parsed as markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== undefined && value !== false) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

export function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

export function chart(name, width, height, ...children) {
  return svg("svg", { class: name, viewBox: `0 0 ${width} ${height}`, role: "group", "aria-label": name }, children);
}

export function label(x, y, text, kind = "") {
  return svg("text", { x, y, class: kind }, text);
}

export function tip(...lines) {
  return svg("title", {}, lines.filter(Boolean).join("\n"));
}

export function card(title, note, ...children) {
  return html("section", { class: "card" }, html("h2", {}, title, note && html("small", {}, note)), children);
}

export function stageTitle(stage) {
  return [html("i", { class: `swatch ${colour(stage.id)}` }), stage.heading];
}

// `columns` is a list of [heading, function of a row, class].
export function table(name, columns, rows, empty) {
  if (!rows.length) return html("p", { class: "empty" }, empty);
  const head = html("tr", {}, columns.map(([heading, , kind]) => html("th", { class: kind }, heading)));
  const line = (row) => html("tr", {}, columns.map(([, cell, kind]) => html("td", { class: kind }, cell(row))));
  const whole = html("table", { class: name }, html("thead", {}, head), html("tbody", {}, rows.map(line)));
  return html("div", { class: "scroll" }, whole);
}

export function figures(pairs) {
  const figure = ([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value));
  return html("dl", { class: "figures" }, pairs.map(figure));
}

export function badge(state) {
  return html("span", { class: `badge ${state}` }, state);
}

export function meter(value, max, text) {
  return html("span", { class: "meter" }, html("progress", { value, max: max || 1 }), text);
}

export function colour(index) {
  return `colour-${index % 8}`;
}
