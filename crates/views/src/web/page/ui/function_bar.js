// The bar below the panels that show stacks. It has the chosen function's whole name, its file and its figures.

import { chosenFunction, functionActions } from '../model/actions.js';
import { lineCosts } from '../model/lines.js';
import { profile } from '../model/profile.js';
import { change } from '../model/state.js';
import { functionCosts } from '../model/sums.js';
import { find, make, makeButton } from './dom.js';
import { describeFigure } from './figures.js';
import { openMenu } from './menu.js';

/**
 * Returns the file and the line at which a function has its largest cost.
 * @param {import('../model/sums.js').Sums} sums
 * @param {number} functionId
 */
function hottestPlace(sums, functionId) {
  if (profile.files.length === 0) return '';
  const lines = lineCosts(sums).filter((line) => line.functionId === functionId);
  const [hottest] = lines.sort((a, b) => b.total - a.total);
  return hottest ? `${profile.files[hottest.file]}${hottest.line > 0 ? `:${hottest.line}` : ''}` : '';
}

const sourceButton = makeButton('Source', 'Source and instructions (s)', () => change({ tab: 'source' }));
const menuButton = make('button', '', 'Focus, hide…');
menuButton.ariaHasPopup = 'menu';
menuButton.addEventListener('click', openMenu);
find('#function-actions').append(sourceButton, menuButton);

/**
 * @param {import('../model/sums.js').Sums} sums
 * @param {string | undefined} help What to say while no function is chosen. Without it, the bar is hidden.
 */
export function showFunctionBar(sums, help) {
  const functionId = chosenFunction();
  const text = find('#function-text');
  const keys = functionActions().map(({ key }) => key);
  find('#function').hidden = help === undefined;
  sourceButton.hidden = !keys.includes('s');
  menuButton.hidden = keys.length === 0;
  if (help === undefined) return;
  if (functionId === undefined) return text.replaceChildren(make('div', 'muted', help));
  const { name, library } = profile.functions[functionId];
  const cost = functionCosts(sums)(functionId);
  const place = hottestPlace(sums, functionId);
  const facts = [`Self ${describeFigure(cost, 'selfValue')}`, `Total ${describeFigure(cost, 'total')}`];
  const origin = [place.includes(`${library}:`) ? '' : library, place];
  text.replaceChildren(
    make('div', '', facts.join(' · '), make('span', 'muted', ['', ...origin.filter(Boolean)].join(' · '))),
    make('div', 'name', name),
  );
}
