// Compares the page with `report --json` over random combinations of everything that can be selected.
// `SEED=7 npm test` tries other combinations.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { unpack } from '../../crates/views/src/web/page/model/columns.js';
import { withCapture } from './captures.js';
import {
  ROUNDING_MICROS,
  assertFunctions,
  assertSameFigures,
  cell,
  doubleClick,
  goTo,
  rowsOf,
  stateOf,
} from './page.js';

const SEED = Number(process.env.SEED ?? 1);

const TRANSFORM_OPTIONS = {
  focus: ({ name }) => `--focus ${exactly(name)}`,
  ignore: ({ name }) => `--ignore ${exactly(name)}`,
  hide: ({ name }) => `--hide ${exactly(name)}`,
  library: ({ library }) => `--collapse lib:${exactly(library)}`,
  recursion: ({ name }) => `--collapse-recursion=${exactly(name)}`,
};

const exactly = (text) => `'^${text.replace(/[.[\]()+*?]/g, '\\$&')}$'`;

function seededRandom(seed) {
  let state = seed;
  const fraction = () => (state = (Math.imul(state, 1664525) + 1013904223) >>> 0) / 2 ** 32;
  return {
    fraction,
    chance: (share) => fraction() < share,
    pick: (items) => items[Math.floor(fraction() * items.length)],
  };
}

/** Returns the page's parameters and the report's options for a random time and thread. */
async function chooseScope(page, profile, random) {
  if (profile.marks.kinds.length > 0 && random.chance(0.35)) {
    const mark = random.pick(profile.marks.kinds.toSorted());
    await goTo(page, { tab: 'marks' });
    await doubleClick(cell(page, 'Single marks', mark));
    return {
      parameters: Object.fromEntries(await stateOf(page)),
      options: [`--during ${mark} --own-thread`],
    };
  }
  const scope = { parameters: {}, options: [] };
  if (random.chance(0.6)) {
    const from = Math.floor(0.6 * random.fraction() * profile.duration);
    const to = from + Math.ceil((0.1 + 0.3 * random.fraction()) * profile.duration);
    scope.parameters.range = `${from}_${to}`;
    scope.options.push(`--from ${from}us --to ${to}us`);
  }
  if (random.chance(0.4)) {
    const { tid } = random.pick(profile.threads);
    scope.parameters.threads = [...profile.threads.keys()]
      .filter((it) => profile.threads[it].tid === tid)
      .join('_');
    scope.options.push(`--thread ${tid}`);
  }
  return scope;
}

/** Returns the path of each row of a tree, with its figures. */
function withPaths(rows) {
  const path = [];
  return rows.map(([depth, name, ...figures]) => {
    path.splice(depth, Infinity, name);
    return [path.join(';'), ...figures];
  });
}

async function assertAllTables(page, report, options) {
  const functions = report(`--view functions ${options}`);
  const tolerance = functions.unit === 'microseconds' ? ROUNDING_MICROS : 0;
  await assertFunctions(page, functions, options);

  await page.keyboard.type('2*');
  const calls = (await rowsOf(page, 'Call tree')).map(({ level, texts, values }) => [
    level - 1,
    texts[0],
    ...values,
  ]);
  const tree = report(`--view tree ${options}`).tree.map((row) => [row.depth, row.name, row.total, row.self]);
  assertSameFigures(withPaths(calls), withPaths(tree), tolerance, options);

  await page.keyboard.press('4');
  const lineKey = (name, place) => `${name} at line ${/:(\d+)$/.exec(place)?.[1] ?? 'null'}`;
  const shown = (await rowsOf(page, 'Lines')).map(({ texts, values }) => [
    lineKey(texts[1], texts[0]),
    ...values,
  ]);
  const lines = report(`--view lines ${options}`).lines.filter((row) => row.file !== null);
  assertSameFigures(
    shown,
    lines.map((row) => [lineKey(row.name, `:${row.line}`), row.self, row.total]),
    tolerance,
    options,
  );
  return functions.total;
}

function compareAtRandom(capture, { rounds, metrics, frames, targets }) {
  return withCapture(capture, async (page, report) => {
    const profile = await unpack(await page.locator('#data').textContent());
    const random = seededRandom(SEED);
    let nonEmpty = 0;
    for (let round = 0; round < rounds; round++) {
      const scope = await chooseScope(page, profile, random);
      const choices = { metric: random.pick(metrics), frames: random.pick(frames) };
      const options = [...scope.options, `--metric ${choices.metric} --frames ${choices.frames}`];
      const steps = [];
      for (const [kind, names] of Object.entries(targets)) {
        const name = random.pick(names);
        const id = profile.functions.findIndex((it) => it.name === name && !it.isProgram);
        if (!random.chance(kind === 'focus' || kind === 'ignore' ? 0.25 : 0.5) || id < 0) continue;
        // The order of the steps must not matter.
        steps.splice(random.pick([0, steps.length]), 0, `${kind}-${id}`);
        options.push(TRANSFORM_OPTIONS[kind](profile.functions[id]));
      }
      await goTo(page, { ...scope.parameters, ...choices, transforms: steps.join('_') });
      if ((await assertAllTables(page, report, options.join(' '))) > 0) nonEmpty++;
    }
    assert.ok(nonEmpty > rounds / 3, `only ${nonEmpty} of the selections had anything in them`);
  });
}

export function randomTests() {
  test(`random selections of a native program have the figures of a report (seed ${SEED})`, () =>
    compareAtRandom('evaluator', {
      rounds: 24,
      metrics: [
        'cpu',
        'samples',
        'wait',
        'wall',
        'wall',
        'allocated',
        'allocations',
        'short-lived',
        'leaked',
      ],
      frames: ['default', 'default', 'own'],
      targets: {
        focus: ['evaluate_sum', 'serve', 'print_tree', 'start_thread'],
        ignore: ['look_up', 'sort_keys', '[sleep]'],
        hide: ['evaluate_product', 'serve', 'print_tree', 'sort_keys', '[lock]'],
        library: ['start_thread', 'serve'],
        recursion: ['evaluate_sum', 'evaluate_product', 'print_tree'],
      },
    }));

  test(`random selections of a script have the figures of a report (seed ${SEED})`, () =>
    compareAtRandom('python', {
      rounds: 8,
      metrics: ['cpu', 'wall', 'samples'],
      frames: ['default', 'all', 'script', 'native', 'own'],
      targets: {
        focus: ['first', '_PyEval_EvalFrameDefault'],
        ignore: ['second', 'sleeper'],
        hide: ['first', '_PyEval_EvalFrameDefault'],
        library: ['first', '_PyEval_EvalFrameDefault'],
        recursion: ['_PyEval_EvalFrameDefault'],
      },
    }));
}
