// The column of the tracks' names, in which a click selects threads or unfolds tracks.

import { change, state } from '../model/state.js';
import { drawLabel } from '../ui/dom.js';
import { TRACK_HEIGHT } from './track.js';

export const NAMES_WIDTH = 220;
/** The width of the space for the arrow of a track that folds. */
export const ARROW_WIDTH = 20;

/**
 * @param {CanvasRenderingContext2D} context
 * @param {import('./track.js').Track} track
 * @param {import('../ui/colour.js').Palette} colours
 * @param {boolean} isSelected
 */
export function drawTrackName(context, { name, note, depth, fold }, colours, isSelected) {
  context.fillStyle = isSelected ? colours.selected : colours.surface;
  context.fillRect(0, 0, NAMES_WIDTH, TRACK_HEIGHT);
  const indent = ARROW_WIDTH + 12 * depth;
  const noteWidth = context.measureText(note).width;
  context.fillStyle = colours.muted;
  context.fillText(note, NAMES_WIDTH - 6 - noteWidth, TRACK_HEIGHT / 2);
  if (fold) context.fillText(fold.isOpen ? '▾' : '▸', 8, TRACK_HEIGHT / 2);
  context.fillStyle = colours.foreground;
  drawLabel(context, name, indent, TRACK_HEIGHT / 2, NAMES_WIDTH - 12 - noteWidth - indent);
}

/** @param {import('./track.js').Track | undefined} track */
export function toggleFold(track) {
  if (!track?.fold) return;
  const { id } = track.fold;
  const others = state.refolded.filter((other) => other !== id);
  change({ refolded: state.refolded.includes(id) ? others : [...others, id] });
}

/**
 * @param {import('./track.js').Track | undefined} track
 * @param {boolean} isAdditive
 */
export function toggleThreads(track, isAdditive) {
  if (!track || track.threads.length === 0) return toggleFold(track);
  const ofTrack = new Set(track.threads);
  const previous = new Set(state.threads);
  const others = state.threads.filter((thread) => !ofTrack.has(thread));
  const wasSelected =
    track.threads.every((thread) => previous.has(thread)) && (isAdditive || others.length === 0);
  change({ threads: [...(isAdditive ? others : []), ...(wasSelected ? [] : track.threads)] });
}
