// An exchange: its merged sketch as a distribution, the cuts through it, and the partitions that they make.

import { card, chart, colour, html, label, stageTitle, svg, tip } from "./elements.js";
import { clip, count, exact, hotKey, key, most, percent, plural, sum } from "./formats.js";
import { hex, scaleOf } from "./scales.js";

const [WIDTH, TOP, BASE, BARS_TOP, BARS_BASE] = [560, 20, 112, 160, 200];
const BINS = 56;
const LETTER = 6.2; // About the width of one in a label.
const AXES = { hash: "rows by hash", value: "rows by key", rank: "keys by rank, as tall as they are frequent" };

export function exchange(stage, job) {
  const body = stage.distribution.length ? drawing(stage) : absent(stage);
  const element = card(stageTitle(stage), "", body, remarks(stage, job));
  element.classList.add("exchange", colour(stage.id));
  return element;
}

// A stage that is read in place writes no rows.
function rowsOf(stage) {
  return stage.in_place ? sum(stage.sizes) : stage.rows;
}

function absent(stage) {
  return html("p", { class: "empty" }, stage.rows ? "Every key is NULL." : "No rows have been written.");
}

function drawing(stage) {
  const scale = scaleOf(stage);
  const ties = tiesOf(stage.distribution.map((values) => values.slice(0, 1)));
  const heights = scale.place ? histogram(stage.distribution.map(scale.place)) : frequencies(ties);
  const places = cutPlaces(stage, scale);
  const step = WIDTH / heights.length;
  const tallest = most(heights) * (most(heights) < 1.5 * Math.min(...heights) ? 1.6 : 1);
  const outline = heights.map((height, at) => `V${BASE - (height / tallest) * (BASE - TOP - 4)}H${(at + 1) * step}`);
  return chart(
    "distribution",
    WIDTH,
    stage.sizes.length ? BARS_BASE + 1 : BASE + 18,
    svg("path", { class: "area", d: `M0 ${BASE}${outline.join("")}V${BASE}z` }),
    cuts(stage, scale, places),
    label(0, BASE + 14, clip(scale.ends[0], 22)),
    label(WIDTH / 2, BASE + 14, AXES[scale.kind], "middle"),
    label(WIDTH, BASE + 14, clip(scale.ends[1], 22), "end"),
    partitions(stage.sizes),
  );
}

// Each percentile's rows are spread evenly between its ends. A key that fills several percentiles is a spike.
function histogram(places) {
  const bins = Array(BINS).fill(0);
  const edges = places.map((place) => Math.min(BINS - 1e-6, Math.max(0, place * BINS)));
  for (let at = 1; at < edges.length; at++) {
    const [low, high] = [edges[at - 1], edges[at]].sort((a, b) => a - b);
    for (let bin = Math.floor(low); bin <= high; bin++) {
      bins[bin] += high > low ? (Math.min(high, bin + 1) - Math.max(low, bin)) / (high - low) : 1;
    }
  }
  return bins;
}

// The runs of percentiles that have one key.
function tiesOf(quantiles) {
  const ties = [];
  quantiles.forEach((values, at) => {
    if (at && key(values) === key(quantiles[at - 1])) ties.at(-1).length += 1;
    else ties.push({ values, length: 1 });
  });
  return ties;
}

function frequencies(ties) {
  return ties.flatMap((tie) => Array(tie.length).fill(tie.length));
}

// The sketch's percentiles leave NULLs out, so a cut among those lies at an end.
function cutPlaces(stage, scale) {
  const skipped = stage.nulls_first ? stage.nulls : 0;
  let rows = 0;
  return stage.cuts.map((cut, at) => {
    rows += stage.sizes[at];
    const place = cut[0] === null ? NaN : scale.place?.(cut);
    return Math.min(1, Math.max(0, Number.isFinite(place) ? place : (rows - skipped) / (rowsOf(stage) - stage.nulls)));
  });
}

function cuts(stage, scale, places) {
  let free = 0;
  return stage.cuts.map((cut, at) => {
    const [x, text] = [places[at] * WIDTH, clip(scale.name(cut), 19)];
    const width = text.length * LETTER;
    const left = Math.min(WIDTH - width, Math.max(0, x - width / 2));
    const fits = left >= free;
    if (fits) free = left + width + 6;
    return svg(
      "g",
      { class: "cut" },
      tip(`Cut ${at + 1}: ${scale.kind === "hash" ? hex(cut[0]) : key(cut)}`),
      svg("path", { d: `M${x} ${fits ? TOP - 5 : TOP}V${BASE}` }),
      fits && label(left + width / 2, TOP - 9, text, "middle"),
    );
  });
}

function partitions(sizes) {
  if (!sizes.length) return null;
  const [step, largest] = [WIDTH / sizes.length, most(sizes) || 1];
  const width = Math.min(80, step > 4 ? step - Math.min(6, step / 4) : step);
  const bars = sizes.map((rows, at) => {
    const [middle, height] = [(at + 0.5) * step, Math.max(1, (rows / largest) * (BARS_BASE - BARS_TOP))];
    return svg(
      "g",
      { class: "partition" },
      tip(`Partition ${at + 1}: about ${exact(rows)} rows`),
      svg("rect", { class: "solid", x: middle - width / 2, y: BARS_BASE - height, width, height, rx: 2 }),
      step > 32 && label(middle, BARS_BASE - height - 4, count(rows), "middle plain"),
    );
  });
  return [bars, svg("path", { class: "grid", d: `M0 ${BARS_BASE}H${WIDTH}` })];
}

function remarks(stage, job) {
  const [{ sizes, nulls }, rows] = [stage, rowsOf(stage)];
  const said = stage.in_place ? ["The rows are read in place, from sorted files."] : [];
  if (sizes.length > 1 && rows) {
    const skew = (most(sizes) * sizes.length) / sum(sizes);
    said.push(`${plural(sizes.length, "partition")} by the sketch; the largest has ${skew.toFixed(2)}× the mean.`);
  } else if (sizes.length) said.push(`${plural(sizes.length, "partition")}.`);
  else if (job.state === "running") said.push("The cuts are chosen when a stage that reads this one starts.");
  if (nulls && rows) said.push(`${percent(nulls / rows)} of the keys are NULL, and are not drawn.`);
  said.push(...stage.hot_keys.map((hot) => `The key ${hotKey(hot)}.`));
  return html("p", { class: "remarks" }, said.join(" "));
}
