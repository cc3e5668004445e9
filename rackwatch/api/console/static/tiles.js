// Paints one rack: a row for each node and a cell for each GPU. A canvas, since a fleet has 16,384.

import { tailOf } from "./words.js";

const SIZES = [
  { upTo: 600, width: 39, narrow: 33, height: 24, gap: 2, numbers: true },
  { upTo: 4000, width: 16, height: 8, gap: 1 },
  { upTo: Infinity, width: 9, height: 3, gap: 0 },
];

export const sizeFor = (gpus) => SIZES.find((size) => gpus <= size.upTo);

/** The page's colours, as they are in light or in dark. The ramp only ever gets lighter or darker. */
export function readPalette() {
  const style = getComputedStyle(document.documentElement);
  const colour = (name) => style.getPropertyValue(`--${name}`).trim();
  const stops = [0, 1, 2, 3].map((n) => colour(`ramp-${n}`).match(/\w\w/g).map((hex) => parseInt(hex, 16)));
  const ramp = Array.from({ length: 61 }, (_, step) => {
    const stop = Math.min(Math.floor(step / 20), 2);
    const [r, g, b] = stops[stop].map((from, i) => from + (stops[stop + 1][i] - from) * (step / 20 - stop));
    return { fill: `rgb(${r} ${g} ${b})`, ink: 0.3 * r + 0.59 * g + 0.11 * b > 125 ? "#06111c" : "#fff" };
  });
  const names = ["critical", "warning", "info", "surface", "line", "quiet", "ink", "sought"];
  return { ramp, font: style.fontFamily, ...Object.fromEntries(names.map((name) => [name, colour(name)])) };
}

export function paint(canvas, rack, { size, palette, column, low, high, severityOf, isOut, isMarked }) {
  const { height, gap } = size;
  const width = rack.parts.length > 4 ? size.narrow ?? size.width : size.width;
  const names = rack.nodes.map(([node]) => tailOf(node, rack.parts.length > 4 ? 9 : 7));
  const label = size.numbers ? Math.max(34, ...names.map((name) => 6 * name.length + 6)) : 0;
  const [across, down] = [label + Math.max(rack.parts.length, 4) * width - gap, Math.max(rack.nodes.length, 1) * height - gap];
  const ratio = Math.ceil(devicePixelRatio);
  Object.assign(canvas, { width: across * ratio, height: down * ratio });
  canvas.style.width = `${across}px`;
  const pen = canvas.getContext("2d");
  pen.scale(ratio, ratio);
  Object.assign(pen, { font: `500 11px ${palette.font}`, textAlign: "center", textBaseline: "middle" });
  const [rings, marks] = [[], []];
  rack.nodes.forEach(([node, gpus], row) => {
    (rack.parts.length ? rack.parts : ["", "", "", ""]).forEach((part, place) => {
      const box = [label + place * width, row * height, width - gap, height - gap];
      const value = gpus[part]?.[column];
      const severity = severityOf(node, part);
      const share = Math.min(Math.max((value - low) / (high - low), 0), 1);
      const { fill, ink } = severity ? { fill: palette[severity], ink: palette.surface }
        : value == null ? { fill: "transparent", ink: palette.quiet } : palette.ramp[Math.round(share * 60)];
      pen.fillStyle = fill;
      pen.beginPath();
      pen.roundRect(...box, gap);
      pen.fill();
      pen.fillStyle = ink;
      const middle = [box[0] + box[2] / 2, box[1] + box[3] / 2];
      if (size.numbers) pen.fillText(`${value ?? "–"}`, middle[0], middle[1] + 0.5);
      else if (value == null && !severity) pen.fillRect(middle[0] - 1, middle[1] - 0.5, 2, 1);
      if (severity) rings.push(box);
      if (isMarked(node, part)) marks.push(box);
    });
    if (isOut(node)) hatch(pen, label, row * height, across, height - gap, palette.quiet);
    pen.fillStyle = palette.quiet;
    if (label) pen.fillText(names[row], label / 2 - 2, (row + 0.5) * height, label - 4);
  });
  Object.assign(pen, { strokeStyle: palette.ink, lineWidth: size.numbers ? 2 : 1 });
  for (const [x, y, w, h] of rings) pen.strokeRect(x + 0.5, y - 0.5, w - 1, h + 1);
  Object.assign(pen, { strokeStyle: palette.sought, lineWidth: size.numbers ? 3 : 1 });
  for (const [x, y, w, h] of marks) pen.strokeRect(x + 1, y + 1, w - 2, h - 2);
}

function hatch(pen, left, top, right, height, colour) {
  Object.assign(pen, { strokeStyle: colour, lineWidth: 1 });
  pen.beginPath();
  for (let x = left; x < right; x += height > 10 ? 13 : 4) {
    pen.moveTo(x, top + height);
    pen.lineTo(x + height, top);
  }
  pen.stroke();
}
