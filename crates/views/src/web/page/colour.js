// The colours that the canvases use in the current theme.

/** @type {Record<string, number>} */
const CAUSE_HUES = {
  lock: 355,
  parked: 95,
  disk: 28,
  'network or pipe': 295,
  sleep: 195,
  child: 245,
  'waiting for a CPU': 48,
};

export function palette() {
  const style = getComputedStyle(document.documentElement);
  const isDark = document.documentElement.dataset.theme === 'dark';
  const [background, surface, border, foreground, muted, accent, selected] = [
    'background',
    'surface',
    'border',
    'foreground',
    'muted',
    'accent',
    'selected',
  ].map((name) => style.getPropertyValue(`--${name}`));
  /** @type {(hue: number | null | undefined, tint?: number) => string} */
  const pale = (hue, tint = 0) =>
    `hsl(${hue ?? 220} ${typeof hue !== 'number' ? 9 : isDark ? 42 : 68}% ${isDark ? 29 + tint : 81 - tint}%)`;
  return {
    background,
    surface,
    border,
    foreground,
    muted,
    accent,
    selected,
    pale,
    match: isDark ? '#a21caf' : '#f0abfc',
    strong: (/** @type {number} */ hue) => `hsl(${hue} ${isDark ? '55% 55%' : '62% 46%'})`,
    cause: (/** @type {string} */ cause) => pale(CAUSE_HUES[cause], -5),
    /**
     * A frame's hue comes from its library, and its tint from its name so that neighbours differ.
     * The frame for the cause of a wait has the same hue as in the timeline.
     */
    frame: (/** @type {import('./profile.js').FunctionInfo} */ { hue, name }) =>
      pale(hue ?? CAUSE_HUES[name.slice(1, -1)], (name.length * 7) % 8),
  };
}

/** @typedef {ReturnType<typeof palette>} Palette */
