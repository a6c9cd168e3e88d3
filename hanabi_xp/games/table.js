// Draws one turn of one game. Python has worked out all that is shown: see frames.py.

const SYMBOLS = { red: "♥", yellow: "★", green: "♣", blue: "◆", purple: "♠", teal: "●" };

/** An element. Text is only ever added as text. */
export function el(spec, attributes, ...children) {
  const [tag, ...classes] = spec.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes.filter(Boolean));
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value !== false) node.setAttribute(name, value);
  }
  node.append(...children.flat(2).filter((child) => child || child === 0));
  return node;
}

export const letter = (agent) => el(`span.letter.agent${agent}`, {}, "ABCDE"[agent]);
const count = (n) => [...Array(n).keys()];
const chip = (rules, color, rank) => el(`span.chip.${rules.colors[color]}`, {}, SYMBOLS[rules.colors[color]], rank + 1);

export function hintChip(rules, move) {
  if (move.kind === "rank") return el("span.chip", {}, move.value + 1);
  const name = rules.colors[move.value];
  return el(`span.chip.${name}`, {}, `${SYMBOLS[name]} ${name}`);
}

function tokens(title, symbol, have, most) {
  const spent = el("span.spent", {}, symbol.repeat(most - have));
  const kind = title.toLowerCase();
  const row = el(`div.tokens.${kind}`, { id: kind, "data-count": have }, symbol.repeat(have), spent);
  return el("div", {}, el("h3", {}, `${title}: ${have}`), row);
}

function board(rules, frame) {
  const piles = frame.heights.map((height, color) => {
    const name = rules.colors[color];
    const label = { "data-height": height, title: `${name} pile` };
    return el(`div.card.pile.${name}.${height ? "" : "empty"}`, label, height || "", el("small", {}, SYMBOLS[name]));
  });
  const score = el("b", { id: "score" }, frame.score);
  const discards = frame.discards.map(([color, rank]) => chip(rules, color, rank));
  return el(
    "section.panel.board",
    {},
    el("div.piles", {}, el("h3", {}, "Score: ", score, ` · ${frame.deck} in the deck`), el("div.row", {}, piles)),
    el(
      "div.counts",
      {},
      tokens("Hints", "●", frame.hints, rules.hints),
      tokens("Lives", "✚", frame.lives, rules.lives),
    ),
    el("div.discards", {}, el("h3", {}, "Discarded"), el("div.row", {}, discards)),
  );
}

function face(rules, card, isHidden, options) {
  // A hidden card shows what hints have made certain.
  const color = isHidden ? (card.colors.length === 1 ? card.colors[0] : null) : card.color;
  const rank = isHidden ? (card.ranks.length === 1 ? card.ranks[0] : null) : card.rank;
  const name = rules.colors[color] ?? "";
  const states = [
    isHidden && "hidden",
    options.touched.includes(card.id) && "touched",
    options.picked === card.id && "picked",
  ];
  const attributes = {
    id: `card-${card.id}`,
    "data-card": card.id,
    "aria-label": `${name || "unknown"} ${rank === null ? "card" : rank + 1}`,
  };
  if (options.pick) attributes.onclick = () => options.pick(card.id);
  const spec = [options.pick ? "button" : "div", "card", name, ...states.filter(Boolean)].join(".");
  return el(spec, attributes, rank === null ? "?" : rank + 1, el("small", {}, SYMBOLS[name] ?? ""));
}

function leftOpen(rules, card) {
  const mark = (text, isOpen, name = "") => el(`span.${name}.${isOpen ? "" : "ruled-out"}`, {}, text);
  const colors = rules.colors.map((name, color) => mark(SYMBOLS[name], card.colors.includes(color), name));
  const ranks = count(rules.ranks).map((rank) => mark(rank + 1, card.ranks.includes(rank)));
  return el("div.open", { title: "what hints leave open" }, el("div", {}, colors), el("div", {}, ranks));
}

/** For each agent that gives the move a chance, the mover's own first. */
function chances(game, frame, move, words = "") {
  const agents = count(move.chances?.length ?? 0).sort(
    (a, b) => (b === game.agents[frame.seat]) - (a === game.agents[frame.seat]),
  );
  return agents
    .filter((agent) => move.chances[agent] > 0)
    .map((agent) => {
      const best = frame.best[agent] === move.action ? "best" : "";
      return el(`span.chance.agent${agent}.${best}`, {}, `${"ABCDE"[agent]} ${words} ${move.chances[agent]}%`);
    });
}

function belief(rules, believed) {
  const cards = believed.cards.map(([color, rank, share]) => el("div", {}, chip(rules, color, rank), ` ${share}%`));
  return el("div.belief", {}, el("div.faint", {}, `playable ${believed.playable}%`), cards);
}

function seat(rules, game, frame, number, options) {
  const isHidden = options.viewer === number;
  // Another seat's options would give away the viewer's cards.
  const moves = options.viewer === null || options.viewer === frame.seat ? frame.moves : [];
  const slots = frame.hands[number].map((card, slot) => {
    const own = moves.filter((move) => move.value === null && move.cards[0] === card.id);
    const believed = number === frame.seat && moves.length > 0 && frame.belief?.[slot];
    return el(
      "div.slot",
      {},
      el("span.number", {}, `slot ${slot + 1}`),
      face(rules, card, isHidden, options),
      leftOpen(rules, card),
      (options.hints ?? []).filter((hint) => hint.cards.includes(card.id)).map((hint) => hintChip(rules, hint)),
      own.map((move) => chances(game, frame, move, move.kind)),
      believed && belief(rules, believed),
    );
  });
  const hints = moves
    .filter((move) => move.value !== null && move.seat === number && move.chances?.some(Boolean))
    .map((move) => el("div.row", {}, hintChip(rules, move), chances(game, frame, move)));
  const agent = game.agents[number];
  const isMoving = number === frame.seat && !frame.over;
  const keeps = frame.belief ? " · with what it believes" : " · keeps no belief";
  const believes = number === frame.seat && moves.length > 0 && agent !== null && el("span.faint", {}, keeps);
  return el(
    `section.panel.seat.${isMoving ? "moving" : ""}`,
    { "data-seat": number },
    el("h2", {}, agent !== null && letter(agent), `Seat ${number}: ${game.seats[number]}`, believes),
    el(
      "div.holding",
      {},
      el("div.hand", {}, slots),
      hints.length > 0 && el("div.offers", {}, el("h3", {}, "Hints to this hand"), hints),
    ),
  );
}

/** options: viewer (a seat or null), touched (cards), and in a person's game pick, picked and the hints to mark. */
export function table(rules, game, frame, options) {
  const seats = game.seats.map((_, number) => seat(rules, game, frame, number, options));
  return el(`div.stack.table.${seats.length > 2 ? "crowded" : ""}`, {}, board(rules, frame), seats);
}

export function log(game, turn) {
  const lines = game.frames.slice(0, turn).map((frame, index) => el("li", {}, `${index + 1}. ${frame.made.text}`));
  return el("section.panel.moves", {}, el("h3", {}, "Moves so far"), el("ol.log", {}, lines.reverse()));
}
