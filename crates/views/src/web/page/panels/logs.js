// The logs tab.

import { profile } from '../model/profile.js';
import { selectedRange, senderFilter } from '../model/scope.js';
import { senderName } from '../model/threads.js';
import { make } from '../ui/dom.js';
import { count, timestamp } from '../ui/format.js';
import { Table } from '../ui/table.js';

const LOG_LEVELS = ['debug', 'info', 'message', 'warning', 'critical', 'error'];

/** @returns {import('../ui/tabs.js').Panel} */
export function logsPanel() {
  const { rows, omitted } = profile.logs;
  const severity = (/** @type {import('../model/profile.js').Log} */ log) => LOG_LEVELS.indexOf(log.level);
  /** @type {import('../ui/table.js').Column<import('../model/profile.js').Log>[]} */
  const columns = [
    {
      title: 'Time',
      width: '110px',
      ascends: true,
      text: (log) => timestamp(log.time, 10),
      value: (log) => log.time,
    },
    { title: 'Thread', width: 'minmax(0, 16%)', text: (log) => senderName(log.sender), style: () => 'muted' },
    {
      title: 'Level',
      width: '80px',
      text: (log) => log.level,
      order: severity,
      style: (log) => (severity(log) >= LOG_LEVELS.indexOf('warning') ? 'warning' : 'muted'),
    },
    { title: 'Domain', width: 'minmax(0, 14%)', text: (log) => log.domain },
    { title: 'Message', width: 'minmax(0, 1fr)', text: (log) => log.message.replaceAll('\n', ' ↵ ') },
  ];
  const table = new Table('Logs', columns, 'Time');
  const hint = make(
    'div',
    'hint',
    `The last ${count(omitted)} logs are not in this page; syscap report --view logs has them.`,
  );
  hint.hidden = omitted === 0;
  return {
    element: make('div', 'column', table.element, hint),
    update({ search }) {
      const [from, to] = selectedRange();
      const isWanted = senderFilter();
      const inside = rows.filter((log) => log.time >= from && log.time < to && isWanted(log.sender));
      const found = inside.filter((log) => [log.message, log.domain, log.level].some(search.matches));
      table.setRows(found, 'No log lies inside the selection and matches the search.');
    },
  };
}
