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
    /** Red has grown and blue has shrunk. The colour is at full strength once a value has doubled or halved. */
    change: (/** @type {number} */ before, /** @type {number} */ after) => {
      const strength = Math.min(1, (2 * Math.abs(after - before)) / (Math.max(before, after) || 1));
      const lightness = isDark ? 24 + 14 * strength : 90 - 16 * strength;
      return `hsl(${after > before ? 0 : 215} ${(isDark ? 65 : 90) * Math.sqrt(strength)}% ${lightness}%)`;
    },
    /**
     * A frame's hue comes from its library, and its tint from its name so that neighbours differ.
     * The frame for the cause of a wait has the same hue as in the timeline.
     */
    frame: (/** @type {import('../model/profile.js').FunctionInfo} */ { hue, name }) =>
      pale(hue ?? CAUSE_HUES[name.slice(1, -1)], (name.length * 7) % 8),
  };
}

/** @typedef {ReturnType<typeof palette>} Palette */
