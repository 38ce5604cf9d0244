// Places a graph. Dagre orders each connected part, and four steps around it keep a large graph
// near the shape of a screen: a wide fan becomes a grid, a long chain wraps like text, the ranks of
// a tall mesh are split into columns, and the parts are packed together.

/** @import { Edge, Graph } from "../lib/objects.js" */
/** @typedef {{x: number, y: number}} Point */
/** @typedef {{width: number, height: number}} Size */
/** @typedef {Point & Size} Box */
/** One object, or many with the same neighbours, or with none. @typedef {Box & {ids: number[], columns: number}} Block */
/** @typedef {{from: Block, to: Block, points: Point[], detour: boolean, dense: boolean}} Link */
/** @typedef {Size & {blocks: Block[], links: Link[]}} Layout */

export const CARD = { width: 196, height: 58 };
const RANK_GAP = 48;
const CARD_GAP = 16;
const PART_GAP = 44;
const MESH_RANK_GAP = 200;
const MIN_FAN = 7;
const SCREEN_ASPECT = 1.75;
const MIN_WRAP_WIDTH = 2000;

/** @param {Graph} graph @returns {Layout} */
export function layOut(graph) {
  const blocks = groupFans(graph);
  const links = linkBlocks(blocks, graph.edges);
  const area = graph.nodes.length * (CARD.width + RANK_GAP) * (CARD.height + 2 * CARD_GAP);
  const wrapWidth = Math.max(MIN_WRAP_WIDTH, Math.sqrt(area * SCREEN_ASPECT) * 1.15);
  return pack(connectedParts(blocks, links).map((part) => arrange(part, wrapWidth)));
}

/** Where each object of a block is. @param {Block} block @returns {[number, Box][]} */
export function cardsOf({ ids, columns, x, y }) {
  const inset = ids.length > 1 ? CARD_GAP : 0;
  return ids.map((id, i) => [
    id,
    {
      x: x + inset + (i % columns) * (CARD.width + CARD_GAP),
      y: y + inset + Math.floor(i / columns) * (CARD.height + CARD_GAP),
      ...CARD,
    },
  ]);
}

/** @param {Graph} graph */
function groupFans({ nodes, edges }) {
  /** @type {Map<number, string[]>} */
  const neighbours = new Map(nodes.map(({ id }) => [id, []]));
  for (const { from, to } of edges) {
    neighbours.get(from)?.push(`to ${to}`);
    neighbours.get(to)?.push(`from ${from}`);
  }
  /** @type {Map<string, number[]>} */
  const alike = new Map();
  for (const [id, list] of neighbours) {
    const key = list.sort().join();
    alike.set(key, [...(alike.get(key) ?? []), id]);
  }
  return [...alike.values()].flatMap((ids) =>
    ids.length >= MIN_FAN ? [blockOf(ids)] : ids.map((id) => blockOf([id])),
  );
}

/** @param {number[]} ids @returns {Block} */
function blockOf(ids) {
  if (ids.length === 1) return { ids, columns: 1, x: 0, y: 0, ...CARD };
  const columns = Math.ceil(Math.sqrt(ids.length / 2));
  const width = columns * (CARD.width + CARD_GAP) + CARD_GAP;
  const height = Math.ceil(ids.length / columns) * (CARD.height + CARD_GAP) + CARD_GAP;
  return { ids, columns, x: 0, y: 0, width, height };
}

/** @param {Block[]} blocks @param {Edge[]} edges */
function linkBlocks(blocks, edges) {
  const owners = new Map(blocks.flatMap((block) => block.ids.map((id) => [id, block])));
  /** @type {Map<string, Link>} */
  const links = new Map();
  for (const edge of edges) {
    const [from, to] = [owners.get(edge.from), owners.get(edge.to)];
    if (!from || !to || from === to) continue;
    links.set(`${keyOf(from)} ${keyOf(to)}`, { from, to, points: [], detour: false, dense: false });
  }
  return [...links.values()];
}

/** @param {Block} block */
function keyOf(block) {
  return String(block.ids[0]);
}

/** @param {Block[]} blocks @param {Link[]} links */
function connectedParts(blocks, links) {
  const unseen = new Set(blocks);
  const parts = [];
  for (const first of unseen) {
    const part = new Set([first]);
    for (const block of part) {
      unseen.delete(block);
      for (const { from, to } of links) if (from === block || to === block) part.add(from).add(to);
    }
    parts.push({ blocks: [...part], links: links.filter(({ from }) => part.has(from)) });
  }
  return parts;
}

/**
 * @param {{blocks: Block[], links: Link[]}} part
 * @param {number} wrapWidth
 * @returns {Layout}
 */
function arrange({ blocks, links }, wrapWidth) {
  if (blocks.length === 1)
    return { blocks, links, width: blocks[0].width, height: blocks[0].height };
  rank(blocks, links);
  const isTall = blocks.some(({ y }) => y > wrapWidth);
  if (isTall) splitRanks(blocks, links, wrapWidth / SCREEN_ASPECT);
  const bands = wrap(blocks, links, isTall ? Infinity : wrapWidth);
  const bandOf = new Map(bands.flatMap((band) => band.blocks.map((block) => [block, band])));
  for (const link of links) {
    const band = bandOf.get(link.from) ?? bands[0];
    link.detour = band !== bandOf.get(link.to) || link.to.x <= link.from.x;
    const between = link.detour
      ? detour(link, band.bottom + PART_GAP / 2)
      : link.points.map(({ x, y }) => ({ x: x + band.shift.x, y: y + band.shift.y }));
    link.points = [exitOf(link.from), ...between, entryOf(link.to)];
  }
  const width = Math.max(...blocks.map((block) => block.x + block.width));
  return { blocks, links, width, height: bands[bands.length - 1].bottom };
}

/**
 * Has dagre place the blocks, and the points at which long links pass other ranks.
 * @param {Block[]} blocks
 * @param {Link[]} links
 */
function rank(blocks, links) {
  const graph = new window.dagre.graphlib.Graph();
  graph.setGraph({ rankdir: "LR", ranksep: RANK_GAP, nodesep: CARD_GAP + 6, edgesep: 12 });
  for (const block of blocks)
    graph.setNode(keyOf(block), { width: block.width, height: block.height });
  for (const { from, to } of links) graph.setEdge(keyOf(from), keyOf(to), {});
  window.dagre.layout(graph);

  /** The width of each rank, by its centre. @type {Map<number, number>} */
  const ranks = new Map();
  for (const block of blocks) {
    const { x, y } = graph.node(keyOf(block));
    Object.assign(block, { x: x - block.width / 2, y: y - block.height / 2 });
    ranks.set(x, Math.max(ranks.get(x) ?? 0, block.width));
  }
  for (const link of links) {
    /** @type {Point[]} */
    const route = graph.edge(keyOf(link.from), keyOf(link.to)).points;
    link.points = route.slice(1, -1).flatMap(({ x, y }) => {
      const half = (ranks.get(x) ?? 0) / 2;
      return half
        ? [
            { x: x - half, y },
            { x: x + half, y },
          ]
        : [];
    });
  }
}

/**
 * Deals each rank into columns of about `height`, in dagre's order. Links then pass behind cards.
 * @param {Block[]} blocks
 * @param {Link[]} links
 * @param {number} height
 */
function splitRanks(blocks, links, height) {
  /** @param {Block} block */
  const centreOf = (block) => block.x + block.width / 2;
  /** @param {Block[]} column */
  const heightOf = (column) => column.reduce((sum, block) => sum + block.height + CARD_GAP, 0);
  const ranks = [...new Set(blocks.map(centreOf))]
    .sort(ascending)
    .map((centre) =>
      blocks.filter((block) => centreOf(block) === centre).sort((a, b) => a.y - b.y),
    );

  let x = 0;
  for (const members of ranks) {
    const length = Math.min(members.length, Math.ceil(heightOf(members) / height));
    const columns = Array.from({ length }, () => /** @type {Block[]} */ ([]));
    for (const block of members)
      columns.reduce((a, b) => (heightOf(b) < heightOf(a) ? b : a)).push(block);
    for (const column of columns) {
      const slack = Math.max(0, height - heightOf(column)) / column.length;
      let y = slack / 2;
      for (const block of column) {
        Object.assign(block, { x, y });
        y += block.height + CARD_GAP + slack;
      }
      x += Math.max(...column.map(({ width }) => width)) + 2 * CARD_GAP;
    }
    x += MESH_RANK_GAP;
  }
  for (const link of links) Object.assign(link, { points: [], dense: true });
}

/**
 * Cuts a long, flat part between ranks, and moves each band under the one before.
 * @param {Block[]} blocks
 * @param {Link[]} links
 * @param {number} wrapWidth
 */
function wrap(blocks, links, wrapWidth) {
  const isFlat = blocks.every(({ y, height }) => y + height < wrapWidth / 2);
  /** @type {Block[][]} */
  const rows = [];
  let [left, right] = [-Infinity, -Infinity];
  for (const block of blocks.toSorted((a, b) => a.x - b.x)) {
    const overflows = isFlat && block.x > right && block.x + block.width - left > wrapWidth;
    if (overflows || rows.length === 0) {
      rows.push([]);
      left = block.x;
    }
    rows[rows.length - 1].push(block);
    right = Math.max(right, block.x + block.width);
  }

  let top = 0;
  return rows.map((row) => {
    const inner = links.filter(({ from, to }) => row.includes(from) && row.includes(to));
    const heights = [
      ...row.flatMap(({ y, height }) => [y, y + height]),
      ...inner.flatMap(({ points }) => points.map(({ y }) => y)),
    ];
    const shift = { x: -row[0].x, y: top - heights.reduce((a, b) => Math.min(a, b)) };
    const bottom = heights.reduce((a, b) => Math.max(a, b)) + shift.y;
    for (const block of row) move(block, shift);
    top = bottom + PART_GAP;
    return { blocks: row, shift, bottom };
  });
}

/**
 * The corners of a link that goes backwards, along the gutter at height `y`.
 * @param {Link} link
 * @param {number} y
 */
function detour({ from, to }, y) {
  const [exit, entry] = [exitOf(from), entryOf(to)];
  const [right, left] = [exit.x + RANK_GAP / 3, entry.x - RANK_GAP / 2.5];
  return [
    { x: right, y: exit.y },
    { x: right, y },
    { x: left, y },
    { x: left, y: entry.y },
  ];
}

/** @param {Box} box */
function exitOf({ x, y, width, height }) {
  return { x: x + width, y: y + height / 2 };
}

/** @param {Box} box */
function entryOf({ x, y, height }) {
  return { x, y: y + height / 2 };
}

/**
 * Puts each part, largest first, at the highest place where it fits.
 * @param {Layout[]} parts
 * @returns {Layout}
 */
function pack(parts) {
  /** @param {Size} size */
  const area = ({ width, height }) => (width + PART_GAP) * (height + PART_GAP);
  const total = parts.reduce((sum, part) => sum + area(part), 0);
  const limit = Math.max(
    Math.sqrt(total * SCREEN_ASPECT) * 1.1,
    ...parts.map(({ width }) => width),
  );
  /** @type {Box[]} */
  const placed = [];
  /** Where a part may go: beside or under one that is placed. */
  const [lefts, tops] = [new Set([0]), new Set([0])];
  for (const part of parts.toSorted((a, b) => area(b) - area(a))) {
    const [width, height] = [part.width + RANK_GAP, part.height + PART_GAP];
    const corners = [...tops]
      .sort(ascending)
      .flatMap((y) => [...lefts].sort(ascending).map((x) => ({ x, y })));
    const place =
      corners.find(
        (corner) =>
          corner.x + part.width <= limit &&
          !placed.some((box) => overlap(box, { ...corner, width, height })),
      ) ?? corners[0];
    for (const point of [...part.blocks, ...part.links.flatMap((link) => link.points)])
      move(point, place);
    placed.push({ ...place, width, height });
    lefts.add(place.x + width);
    tops.add(place.y + height);
  }
  return {
    blocks: parts.flatMap((part) => part.blocks),
    links: parts.flatMap((part) => part.links),
    width: Math.max(0, ...placed.map((box) => box.x + box.width - RANK_GAP)),
    height: Math.max(0, ...placed.map((box) => box.y + box.height - PART_GAP)),
  };
}

/** @param {number} a @param {number} b */
function ascending(a, b) {
  return a - b;
}

/** @param {Box} a @param {Box} b */
function overlap(a, b) {
  return a.x < b.x + b.width && b.x < a.x + a.width && a.y < b.y + b.height && b.y < a.y + a.height;
}

/** @param {Point} point @param {Point} by */
function move(point, by) {
  point.x += by.x;
  point.y += by.y;
}
