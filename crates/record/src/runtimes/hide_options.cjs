// syscap preloads this script into node. It removes syscap's options from process.execArgv. They
// come first on the command line, and end with the option that loads this script.
/* global process, __filename */
'use strict';

const last = process.execArgv.indexOf(`--require=${__filename}`);
process.execArgv.splice(0, last + 1);
delete require.cache[__filename];
