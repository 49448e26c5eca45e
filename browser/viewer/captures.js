// The captures that the viewer's tests share. Each is recorded and exported when a test first needs it.

import { Sandbox } from '../sandbox.js';

const LIBRARY_BUILD_TIME_LIMIT = 30 * 60_000;
const FIXTURES = '$ROOT/crates/cli/tests/fixtures';
const PREFIX = '$TARGET/tmp/libraries/prefix';

export const sandbox = new Sandbox();

/** Builds a fixture that sends marks, and records it. */
const instrumented = (name, options) => `
  flags=$(PKG_CONFIG_PATH=${PREFIX}/lib/pkgconfig pkg-config --cflags --libs syscap)
  gcc -O2 -g -pthread ${FIXTURES}/${name}.c -o ${name} $flags
  syscap record -q ${options} -o ${name}.syscap ./${name}`;

const SCRIPTS = {
  server: instrumented('server', '--waits --heap=all'),
  evaluator: instrumented('evaluator', '--waits --heap=all'),
  slow_request: instrumented('slow_request', '--waits'),
  slow_frame: instrumented('slow_frame', '--heap=all'),
  two_peaks: instrumented('two_peaks', '--waits --heap=all'),
  python: `syscap record -q --waits -o python.syscap /usr/bin/python3 ${FIXTURES}/split.py 0.3`,
  // The options push each file's name far to the right in its command.
  build: `
    for unit in lexer parser checker emitter; do
      for number in $(seq 150); do
        echo "int f$number(int x) { while (x % 97) x = x * $number + 1; return x; }"
      done >$unit.c
    done
    syscap record -q -o build.syscap -- sh -c 'for unit in lexer parser checker emitter; do
      /bin/true; gcc -O2 -c $(seq -f -DOPTION_%g 30) $unit.c &
    done; wait'`,
  empty: 'syscap record -q --sampler none -o empty.syscap true',
};

const recorded = new Set();

/** Returns the name of the page, which lies beside `NAME.syscap`. */
export function pageOf(name) {
  if (recorded.size === 0) {
    const install = `cd $ROOT; CARGO_TARGET_DIR=$TARGET/tmp/libraries scripts/install-c-library ${PREFIX}`;
    sandbox.run(install, LIBRARY_BUILD_TIME_LIMIT);
  }
  if (!recorded.has(name)) sandbox.run(`${SCRIPTS[name]}\nsyscap export ${name}.syscap -o ${name}.html`);
  recorded.add(name);
  return `${name}.html`;
}

/** Opens the page of a capture. `use` also gets a function that gives its `report --json` for some options. */
export function withCapture(name, use, viewport) {
  const report = (options = '') => sandbox.report(`${name}.syscap ${options}`);
  return sandbox.open(pageOf(name), (page) => use(page, report), viewport);
}
