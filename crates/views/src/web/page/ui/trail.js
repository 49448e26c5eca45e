// The trail of transforms. Each step has a button that undoes it.

import { undoTransform } from '../model/actions.js';
import { profile } from '../model/profile.js';
import { currentTransforms } from '../model/shown.js';
import { find, make, makeButton } from './dom.js';
import { nameWithin } from './figures.js';

const STEP_NAME_PIXELS = 260;

/** @type {Record<string, string>} */
const TRANSFORM_TITLES = {
  focus: 'Focus on',
  ignore: 'Ignore',
  hide: 'Hide',
  library: 'Collapse',
  recursion: 'Collapse recursion of',
};

export function showTrail() {
  const steps = currentTransforms().map(({ step, kind, functionId }) => {
    const { name, library } = profile.functions[functionId];
    const subject = kind === 'library' ? library : nameWithin(functionId, STEP_NAME_PIXELS);
    const title = `Undo: ${TRANSFORM_TITLES[kind]} ${kind === 'library' ? library : name}`;
    const button = makeButton('', title, () => undoTransform(step));
    button.append(make('span', 'muted', `${TRANSFORM_TITLES[kind]} `), subject, ' ✕');
    return button;
  });
  find('#trail').hidden = steps.length === 0;
  find('#trail').replaceChildren(
    ...steps,
    make('span', 'muted', 'Click a step to undo it; u undoes the last.'),
  );
}
