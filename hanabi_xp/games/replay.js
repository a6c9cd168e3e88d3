// Steps through a finished game. The address holds the game, the turn and the seat.

import { el, letter, log, table } from "./table.js";

const MARKS = {
  life: ["✕", "a life is lost"],
  copy: ["!", "a last copy is lost"],
  misread: ["?", "a hint is misread"],
};
let keys = {};

export const button = (text, onclick, spec = "button") => el(spec, { type: "button", id: text, onclick }, text);
export const place = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
export const address = (where) => `#${new URLSearchParams(where)}`;

export function setKeys(actions) {
  keys = actions;
}

export function onKey(event) {
  const action = keys[event.key] ?? keys[event.key.toLowerCase()];
  if (!action || event.altKey || event.ctrlKey || event.metaKey || document.getElementById("help").open) return;
  event.preventDefault();
  action();
}

/** Redraws the page. The keyboard's focus stays with the element of the same id. */
export function show(choices, ...content) {
  const focused = document.activeElement?.id;
  document.getElementById("choices").replaceChildren(...choices.filter(Boolean));
  document.getElementById("main").replaceChildren(...content.filter(Boolean));
  document.getElementById(focused)?.focus({ preventScroll: true });
}

/** A step replaces the present place in the browser's history. A jump adds one, so that Back undoes it. */
export function go(changes, isJump = false) {
  location[isJump ? "assign" : "replace"](address({ ...place(), ...changes }));
  dispatchEvent(new Event("hashchange")); // The browser's own comes later, perhaps after the next key.
}

function choose(label, options, value, onpick) {
  const items = options.map(([key, text]) => el("option", { value: key, selected: key === value }, text));
  return el("select", { id: label, "aria-label": label, onchange: (event) => onpick(event.target.value) }, items);
}

function timeline(game, turn, jump) {
  const ticks = game.frames.map((frame, index) => {
    const title = [`turn ${index + 1}`, ...frame.marks.map((mark) => MARKS[mark][1])].join(", ");
    const attributes = {
      type: "button",
      id: `turn-${index}`,
      title,
      "aria-current": index === turn,
      onclick: jump(index),
    };
    return el(["button", ...frame.marks].join("."), attributes, MARKS[frame.marks[0]]?.[0]);
  });
  const key = Object.entries(MARKS).map(([mark, [sign, text]]) => el("span", {}, el(`span.${mark}`, {}, sign), text));
  const steps = [button("← Back", keys.ArrowLeft), button("Forward →", keys.ArrowRight), button("Next mark", keys.n)];
  return el("section", {}, el("div.row", {}, steps, el("div.key.faint", {}, key)), el("div.timeline", {}, ticks));
}

function thisTurn(game, frame, turn, viewer) {
  const notice = frame.notice && el("p.notice", {}, frame.notice);
  if (!frame.made) {
    const last = game.frames.slice(-1 - game.seats.length, -1).map((earlier) => el("li", {}, earlier.made.text));
    return el("section.panel", {}, el("h2", {}, `The end: ${frame.score} points`), notice, el("ol.recent", {}, last));
  }
  const others = game.names.map((name, agent) => {
    const move = frame.moves.find((one) => one.action === frame.best[agent]);
    const verb = agent === game.agents[frame.seat] ? "likes best" : "would";
    return el(
      "p",
      {},
      letter(agent),
      el("span.faint", {}, `${name} ${verb}: `),
      `${move.text} (${move.chances[agent]}%)`,
    );
  });
  const isMover = viewer === frame.seat;
  const heading = el("h2", {}, `Turn ${turn + 1}: ${isMover ? frame.made.unseen : frame.made.text}`);
  return el("section.panel", {}, heading, notice, (viewer === null || isMover) && others);
}

export function replay(rules, games, game, choices, footer) {
  const where = place();
  const last = game.frames.length - 1;
  const turn = Math.min(Math.max(Number.parseInt(where.turn, 10) || 1, 1), last + 1) - 1;
  const views = [["all", "The whole table"], ...game.seats.map((_, seat) => [`${seat}`, `What seat ${seat} saw`])];
  const view = Math.max(
    views.findIndex(([key]) => key === where.seat),
    0,
  );
  const viewer = view ? view - 1 : null;
  const frame = game.frames[turn];
  const nextMark = game.frames.findIndex((later, index) => index > turn && later.marks.length > 0);
  const to = (index, isJump) => () => go({ game: game.id, turn: Math.min(Math.max(index, 0), last) + 1 }, isJump);
  const jump = (index) => to(index, true);
  setKeys({
    ArrowLeft: to(turn - 1),
    ArrowRight: to(turn + 1),
    Home: jump(0),
    End: jump(last),
    n: jump(nextMark < 0 ? last : nextMark),
    v: () => go({ seat: views[(view + 1) % views.length][0] }, true),
  });

  const titles = games.map((one) => [one.id, one.title]);
  const stories = frame.stories.map((story) => el("section.panel.story", {}, el("h2", {}, "A misreading"), story));
  show(
    [
      ...choices,
      games.length > 1 && choose("game", titles, game.id, (id) => go({ game: id, turn: 1 }, true)),
      choose("view", views, views[view][0], (seat) => go({ seat }, true)),
    ],
    timeline(game, turn, jump),
    el(
      "div.game.replay",
      {},
      el("div.stack.turn", {}, thisTurn(game, frame, turn, viewer), stories),
      table(rules, game, frame, { viewer, touched: frame.made?.cards ?? [] }),
      log(game, turn),
    ),
    footer,
  );
}
