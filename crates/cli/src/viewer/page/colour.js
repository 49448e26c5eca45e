// The colours of what canvases draw.

/** @type {Record<string, number>} */
const CAUSE_HUES = {
  lock: 355,
  disk: 28,
  'network or pipe': 295,
  sleep: 195,
  child: 245,
  'waiting for a CPU': 48,
};

export function palette() {
  const [style, isDark] = [
    getComputedStyle(document.documentElement),
    document.documentElement.dataset.theme === 'dark',
  ];
  const [paper, shade, rule, ink, faint, accent, chosen] = [
    'paper',
    'shade',
    'rule',
    'ink',
    'faint',
    'accent',
    'chosen',
  ].map((name) => style.getPropertyValue(`--${name}`));
  /** @type {(hue: number | null | undefined, tint?: number) => string} */
  const pale = (hue, tint = 0) =>
    `hsl(${hue ?? 220} ${typeof hue !== 'number' ? 9 : isDark ? 42 : 68}% ${isDark ? 29 + tint : 81 - tint}%)`;
  return {
    ...{ paper, shade, rule, ink, faint, accent, chosen, pale },
    match: isDark ? '#a21caf' : '#f0abfc',
    strong: (/** @type {number} */ hue) => `hsl(${hue} ${isDark ? '55% 55%' : '62% 46%'})`,
    cause: (/** @type {string} */ cause) => pale(CAUSE_HUES[cause], -5),
    /** By library, with a tint by name so that neighbours differ. The cause of a wait has its colour in the timeline. */
    code: (/** @type {import('./profile.js').Code} */ { hue, name }) =>
      pale(hue ?? CAUSE_HUES[name.slice(1, -1)], (name.length * 7) % 8),
  };
}

/** @typedef {ReturnType<typeof palette>} Palette */
