// The viewer's regular expressions match what JavaScript's do.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { linearRegex } from '../crates/views/src/web/page/model/regex.js';

test('patterns match as JavaScript’s do', () => {
  const patterns = String.raw`a ^a b$ ^$ a|b| ^(a|b)+$ a*b a+?b ^a?b (?:ab){2} ^a{2,}$ ^a{1,2}b [^a]b \[\w+\] a.b \d\d (a*)*b ^a|b$ [a-c]{3} ()`;
  const texts = ['', 'a', 'b', 'ab', 'AB', 'aab', 'aaab', 'abab', 'aa', 'cb', 'a-b', '[lock]', 'x86', 'ba'];
  for (const pattern of patterns.split(' ')) {
    for (const flags of ['', 'i']) {
      const expected = texts.filter((text) => new RegExp(pattern, flags).test(text));
      assert.deepEqual(texts.filter(linearRegex(pattern, flags === 'i')), expected, `/${pattern}/${flags}`);
    }
  }
});

test('invalid and unsupported patterns are refused', () => {
  for (const pattern of ['(a', 'a)', '[a', '*a', 'a\\', '\\b', '(a)\\1', '(?=a)', '(a{999}){999}'])
    assert.throws(() => linearRegex(pattern, false), SyntaxError, pattern);
});
