// Runs every test of the viewer in each browser. The browsers share the captures.

import { after, before, describe } from 'node:test';
import { BROWSERS } from './sandbox.js';
import { annotationTests } from './viewer/annotation.js';
import { sandbox } from './viewer/captures.js';
import { comparisonTests } from './viewer/comparison.js';
import { figureTests } from './viewer/figures.js';
import { markTests } from './viewer/marks.js';
import { navigationTests } from './viewer/navigation.js';
import { processTests } from './viewer/processes.js';
import { randomTests } from './viewer/random.js';
import { textTests } from './viewer/text.js';

after(() => sandbox.close());

for (const browser of BROWSERS) {
  describe(browser, () => {
    before(() => sandbox.start(browser));
    figureTests();
    randomTests();
    markTests();
    navigationTests();
    annotationTests();
    processTests();
    comparisonTests();
    textTests();
  });
}
