// Gives an SVG flame graph zoom and search. Names are only ever read and written as text.

(() => {
  const CHARACTER = 7;
  const graph = /** @type {Element} */ (document.getElementById('flame'));
  const search = /** @type {Element} */ (document.getElementById('search'));
  const frames = [...graph.querySelectorAll('#frames > svg')].map((element) => ({
    element,
    name: (element.children[0].textContent ?? '').split('\n')[0],
    start: Number(element.getAttribute('data-start')),
    total: Number(element.getAttribute('data-total')),
    y: Number(element.getAttribute('y')),
  }));
  const all = { start: 0, total: frames.reduce((end, it) => Math.max(end, it.start + it.total), 0), y: 0 };
  let zoomed = all;

  function layOut() {
    const width = graph.getBoundingClientRect().width;
    for (const { element, name, start, total, y } of frames) {
      const from = Math.max(0, (start - zoomed.start) / zoomed.total);
      const share = Math.min(1, (start + total - zoomed.start) / zoomed.total) - from;
      element.setAttribute('display', share > 0 ? 'inline' : 'none');
      element.setAttribute('x', `${100 * from}%`);
      element.setAttribute('width', `${100 * Math.max(0, share)}%`);
      element.classList.toggle('outer', y < zoomed.y);
      const room = Math.floor((share * width) / CHARACTER) - 1;
      element.children[2].textContent =
        room < 3 ? '' : name.length > room ? `${name.slice(0, room - 1)}…` : name;
    }
  }

  /** @param {string} text */
  function find(text) {
    let [matched, end] = [0, 0];
    // A frame comes before those inside it, which then do not count again.
    for (const { element, name, start, total } of frames) {
      const isMatch = text !== '' && name.toLowerCase().includes(text.toLowerCase());
      element.classList.toggle('match', isMatch);
      if (isMatch && start >= end) [matched, end] = [matched + total, start + total];
    }
    const help = 'Click to zoom, Esc to go back. Search: /';
    search.textContent = text === '' ? help : `${text}: ${((100 * matched) / all.total).toFixed(1)}%`;
  }

  const ask = () => find(window.prompt('Search for a function') ?? '');
  for (const frame of frames) {
    frame.element.addEventListener('click', () => {
      zoomed = frame === zoomed ? all : frame;
      layOut();
    });
  }
  search.addEventListener('click', ask);
  window.addEventListener('resize', layOut);
  window.addEventListener('keydown', (event) => {
    if (event.key === '/') {
      event.preventDefault();
      ask();
    } else if (event.key === 'Escape') {
      zoomed = all;
      layOut();
      find('');
    }
  });
  layOut();
  find('');
})();
