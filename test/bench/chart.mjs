import { OURS } from './contenders.mjs';
import { figure } from './markdown.mjs';

const WIDTH = 860;
const MARGIN = 20;
const ROW = 20;
const BAR = 250;
const RATE_X = 200;
const WAIT_X = 530;

/** An SVG with a panel for each `{ name, workload, results }`: rates, and waits under contention. */
export function drawChart(races) {
  const shapes = [];
  let y = MARGIN;
  for (const { name, workload, results } of races) {
    const ranked = results.toSorted((a, b) => b.rate - a.rate);
    shapes.push(text(MARGIN, y, `<tspan font-weight="600">${name}</tspan>: ${workload.about}`));
    y += ROW;
    shapes.push(
      ...ranked.map((result, row) => text(MARGIN, y + (row + 1) * ROW, result.name)),
      ...bars(RATE_X, y, 'calls a second (more is better)', ranked, 'rate'),
    );
    if (workload.body !== 'empty') {
      shapes.push(...bars(WAIT_X, y, 'p99 wait in ms (less is better)', ranked, 'p99'));
    }
    y += (ranked.length + 2) * ROW;
  }
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" width="${WIDTH}" height="${y}" viewBox="0 0 ${WIDTH} ${y}" font-family="system-ui, sans-serif" font-size="13">`,
    '<title>Calls a second and p99 wait of each lock library, by workload</title>',
    '<rect width="100%" height="100%" fill="#fff"/>',
    ...shapes,
    '</svg>\n',
  ].join('\n');
}

function bars(x, top, heading, results, field) {
  const longest = Math.max(...results.map((result) => result[field]));
  return [
    text(x, top, heading, '#59636e'),
    ...results.flatMap((result, row) => {
      const y = top + (row + 1) * ROW;
      const width = Math.max(1, Math.round((result[field] / longest) * BAR));
      const fill = result.name === OURS ? '#e0234e' : '#aab4c0';
      return [
        `<rect x="${x}" y="${y + 2}" width="${width}" height="${ROW - 6}" fill="${fill}"/>`,
        text(x + width + 6, y, figure(result[field])),
      ];
    }),
  ];
}

function text(x, top, content, fill = '#1f2328') {
  return `<text x="${x}" y="${top + 14}" fill="${fill}">${content}</text>`;
}
