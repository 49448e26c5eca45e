// Adds zoom and search to an SVG flame graph. Names are only ever read and written as text.

(() => {
  const CHARACTER_WIDTH = 7;
  const graph = /** @type {Element} */ (document.getElementById('flame'));
  const search = /** @type {Element} */ (document.getElementById('search'));
  const frames = [...graph.querySelectorAll('#frames > svg')].map((element) => ({
    element,
    name: (element.children[0].textContent ?? '').split('\n')[0],
    start: Number(element.getAttribute('data-start')),
    total: Number(element.getAttribute('data-total')),
    y: Number(element.getAttribute('y')),
  }));
  const wholeGraph = {
    start: 0,
    total: frames.reduce((end, frame) => Math.max(end, frame.start + frame.total), 0),
    y: 0,
  };
  let zoomed = wholeGraph;

  function layOut() {
    const width = graph.getBoundingClientRect().width;
    for (const { element, name, start, total, y } of frames) {
      const from = Math.max(0, (start - zoomed.start) / zoomed.total);
      const share = Math.min(1, (start + total - zoomed.start) / zoomed.total) - from;
      element.setAttribute('display', share > 0 ? 'inline' : 'none');
      element.setAttribute('x', `${100 * from}%`);
      element.setAttribute('width', `${100 * Math.max(0, share)}%`);
      element.classList.toggle('outer', y < zoomed.y);
      const maxCharacters = Math.floor((share * width) / CHARACTER_WIDTH) - 1;
      element.children[2].textContent =
        maxCharacters < 3 ? '' : name.length > maxCharacters ? `${name.slice(0, maxCharacters - 1)}…` : name;
    }
  }

  /** @param {string} text */
  function highlight(text) {
    let matched = 0;
    let end = 0;
    // Frames are in preorder, so a match that is nested in another match is not counted twice.
    for (const { element, name, start, total } of frames) {
      const isMatch = text !== '' && name.toLowerCase().includes(text.toLowerCase());
      element.classList.toggle('match', isMatch);
      if (isMatch && start >= end) {
        matched += total;
        end = start + total;
      }
    }
    const help = 'Click to zoom, Esc to go back. Search: /';
    search.textContent = text === '' ? help : `${text}: ${((100 * matched) / wholeGraph.total).toFixed(1)}%`;
  }

  const promptForSearch = () => highlight(window.prompt('Search for a function') ?? '');
  for (const frame of frames) {
    frame.element.addEventListener('click', () => {
      zoomed = frame === zoomed ? wholeGraph : frame;
      layOut();
    });
  }
  search.addEventListener('click', promptForSearch);
  window.addEventListener('resize', layOut);
  window.addEventListener('keydown', (event) => {
    if (event.key === '/') {
      event.preventDefault();
      promptForSearch();
    } else if (event.key === 'Escape') {
      zoomed = wholeGraph;
      layOut();
      highlight('');
    }
  });
  layOut();
  highlight('');
})();
