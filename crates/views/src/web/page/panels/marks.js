// The marks tab: the durations of each kind of mark, above a list of the single marks of one kind.

import { selectMark } from '../model/actions.js';
import { markTitle, selectedMark } from '../model/marks.js';
import { profile } from '../model/profile.js';
import { change, state } from '../model/state.js';
import { senderName } from '../model/threads.js';
import { make } from '../ui/dom.js';
import { count, time, timestamp } from '../ui/format.js';
import { Table } from '../ui/table.js';
import { summariseMarks } from './mark_kinds.js';

/** @typedef {import('./mark_kinds.js').MarkGroup} MarkGroup */

function groupTable() {
  /** @type {(title: string, value: (row: MarkGroup) => number, format?: typeof time) => import('../ui/table.js').Column<MarkGroup>} */
  const numeric = (title, value, format = time) => ({
    title,
    width: '90px',
    value,
    text: (row) => format(value(row)),
  });
  return new Table(
    'Marks',
    [
      numeric('Count', (row) => row.count, count),
      numeric('Total', (row) => row.total),
      numeric('Median', (row) => row.median),
      numeric('p99', (row) => row.p99),
      numeric('Max', (row) => row.max),
      {
        title: 'Histogram',
        width: '150px',
        text: (row) => row.histogram,
        order: (row) => row.median,
        style: () => 'histogram',
      },
      { title: 'Mark', width: 'minmax(0, 1fr)', text: (row) => row.name },
    ],
    'Total',
  );
}

function singleMarkTable() {
  const { start, length, sender, senders } = profile.marks;
  /** @type {import('../ui/table.js').Column<number>[]} */
  const columns = [
    { title: 'Duration', width: '90px', value: (row) => length[row], text: (row) => time(length[row]) },
    {
      title: 'Start',
      width: '120px',
      ascends: true,
      value: (row) => start[row],
      text: (row) => timestamp(start[row], 10),
    },
    { title: 'Thread', width: 'minmax(0, 24%)', text: (row) => senderName(senders[sender[row]]) },
    { title: 'Single mark', width: 'minmax(0, 1fr)', text: markTitle },
  ];
  return new Table('Single marks', columns, 'Duration');
}

/** @returns {import('../ui/tabs.js').Panel} */
export function marksPanel() {
  const groups = groupTable();
  const singles = singleMarkTable();
  groups.element.classList.add('fitted');
  groups.onSelect = (group) => change({ markGroup: group.name }, 'mark group');
  groups.onActivate = ({ rows }) => selectMark(rows[rows.length - 1], { tab: 'flame' });
  singles.onActivate = (row) => selectMark(row, { tab: 'flame' });
  const hint = make('span', 'muted');
  const groupBy = make('input');
  Object.assign(groupBy, { id: 'group-by', placeholder: 'message, or a field', spellcheck: false });
  groupBy.addEventListener('input', () => change({ groupBy: groupBy.value }, 'group by'));
  const label = make('label', '', 'Group by ', groupBy);
  label.hidden = !profile.marks.hasAllMessages;
  return {
    element: make('div', 'column', groups.element, singles.element, make('div', 'toolbar', label, hint)),
    update({ search }) {
      const { summaries, shortest, longest } = summariseMarks(search);
      const empty = 'No mark starts inside the selection and matches the search.';
      groupBy.value = state.groupBy;
      groups.setRows(summaries, empty, (group) => group.name === state.markGroup);
      const listed =
        groups.selected < 0 ? summaries.flatMap((group) => group.rows) : groups.rows[groups.selected].rows;
      const rows = listed.filter((row) => profile.marks.count[row] === 1);
      const previous = singles.rows[singles.selected] ?? selectedMark();
      singles.setRows(rows, '', (row) => row === previous);
      hint.textContent = [
        'Double-click or Enter selects a mark.',
        summaries.length > 0
          ? `Histograms go from ${time(shortest)} to ${time(longest)}, on a log scale.`
          : '',
        rows.length < listed.length ? 'The page has summed short marks, which it cannot list.' : '',
        profile.marks.hasAllMessages ? '' : 'Only the longest marks have their messages.',
      ].join(' ');
    },
  };
}
