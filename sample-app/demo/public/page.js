const form = document.querySelector('form');
const button = form.querySelector('button');
const problem = document.querySelector('#problem');
const TICKS = 4;

form.addEventListener('submit', (event) => {
  event.preventDefault();
  void compare();
});
void compare();

async function compare() {
  const deposits = form.elements.deposits.valueAsNumber;
  button.disabled = true;
  problem.hidden = true;
  try {
    const unlocked = await fire({ deposits, locked: false });
    const locked = await fire({ deposits, locked: true });
    const repeated = await fire({ deposits: 3, locked: true, repeated: true });
    // One scale for both, so that they can be compared by eye.
    const spanMs = spanOf([...unlocked.requests, ...locked.requests]);
    show('#unlocked', unlocked, spanMs);
    show('#locked', locked, spanMs);
    show('#repeated', repeated, spanOf(repeated.requests));
    markRepeatedAnswers();
  } catch (error) {
    for (const result of document.querySelectorAll('.result')) result.replaceChildren();
    problem.textContent = `The burst failed: ${error.message}`;
    problem.hidden = false;
  } finally {
    button.disabled = false;
  }
}

async function fire(burst) {
  const response = await fetch('demo/bursts', {
    method: 'POST',
    headers: { 'content-type': 'application/json' },
    body: JSON.stringify(burst),
  });
  const body = await response.json();
  if (!response.ok) throw new Error(body.message);
  return body;
}

function spanOf(requests) {
  const endMs = Math.max(...requests.map(({ times }) => times.end));
  return Math.ceil(endMs / TICKS / 25) * TICKS * 25;
}

function show(section, { expected, actual, requests }, spanMs) {
  const view = document.querySelector('#result').content.cloneNode(true);
  view.querySelector('dl').className = actual === expected ? 'right' : 'wrong';
  view.querySelector('.expected').textContent = dollars(expected);
  view.querySelector('.actual').textContent = dollars(actual);
  view.querySelector('.lost').textContent = dollars(Math.abs(expected - actual));
  for (let tick = 0; tick < TICKS; tick++) {
    view.querySelector('.axis').append(element('span', '', `${(spanMs / TICKS) * tick} ms`));
  }
  view.querySelector('ol').append(...requests.map((request, i) => row(request, i + 1, spanMs)));
  document.querySelector(`${section} .result`).replaceChildren(view);
}

/** A repeat read and wrote nothing. One that had run would have found another balance. */
function markRepeatedAnswers() {
  const [first, ...repeats] = document.querySelectorAll('#repeated li .note');
  for (const note of repeats) {
    if (note.textContent === first.textContent) note.textContent = 'same answer';
  }
}

function row(request, number, spanMs) {
  const { deposit } = request;
  const bars = phases(request).map(([phase, from, to]) => {
    const bar = element('i', phase);
    bar.title = `${phase}: ${Math.round(to - from)} ms`;
    bar.style.left = `${(from / spanMs) * 100}%`;
    bar.style.width = `${((to - from) / spanMs) * 100}%`;
    return bar;
  });
  const note = deposit ? `${dollars(deposit.read)} → ${dollars(deposit.wrote)}` : 'timed out';
  return element(
    'li',
    'row',
    element('span', '', String(number)),
    element('span', 'track', ...bars),
    element('span', deposit?.overwrote ? 'note stale' : 'note', note),
  );
}

function phases({ times, deposit }) {
  const { start, wait, acquire, timeout, release, end } = times;
  if (wait === undefined) return [[deposit.overwrote ? 'overwrite' : 'work', start, end]];
  if (acquire === undefined) return [['wait', wait, timeout]];
  return [
    ['wait', wait, acquire],
    ['hold', acquire, release],
  ];
}

function element(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children);
  return node;
}

function dollars(cents) {
  return `$${(cents / 100).toLocaleString('en-US')}`;
}
