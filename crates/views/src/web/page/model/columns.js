// Unpacks the data that is embedded in the page. `columns.rs` writes it.

/**
 * Reads a column of numbers. Times become microseconds.
 * @param {Uint8Array} data
 * @param {[kind: string, offset: number, length: number]} reference
 */
function readColumn(data, [kind, offset, length]) {
  if (kind === 'floats') return new Float64Array(data.slice(offset, offset + 8 * length).buffer);
  const column = new Float64Array(length);
  const holdsSteps = kind.endsWith('-steps');
  const divisor = kind.startsWith('nano') ? 1e3 : 1;
  let at = offset;
  let value = 0;
  for (let index = 0; index < length; index++) {
    const first = data[at++];
    let size = (first & 0x7f) >> 1;
    for (let byte = first, scale = 64; byte >= 0x80; scale *= 128) {
      byte = data[at++];
      size += (byte & 0x7f) * scale;
    }
    value = (holdsSteps ? value : 0) + (first & 1 ? -size - 1 : size);
    column[index] = value / divisor;
  }
  return kind.startsWith('integer') ? new Int32Array(column) : column;
}

/**
 * Returns the JSON document, with a typed array in place of each reference to a column.
 * @param {string} base64
 */
export async function unpack(base64) {
  const text = atob(base64);
  const compressed = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) compressed[at] = text.charCodeAt(at);
  const stream = new Blob([compressed]).stream().pipeThrough(new DecompressionStream('gzip'));
  const data = new Uint8Array(await new Response(stream).arrayBuffer());

  const end = data.length - 4;
  const json = data.subarray(end - new DataView(data.buffer).getUint32(end, true), end);
  const root = JSON.parse(new TextDecoder().decode(json));
  const pending = [root];
  for (let parent = pending.pop(); parent; parent = pending.pop()) {
    for (const key of Object.keys(parent)) {
      const child = parent[key];
      if (child?.$column) parent[key] = readColumn(data, child.$column);
      else if (typeof child === 'object' && child !== null) pending.push(child);
    }
  }
  return root;
}
