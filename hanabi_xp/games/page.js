// The three pages: replays, the matrix of `compare`, and a person's game. The address holds the place in the first two.

import { el, hintChip, letter, log, table } from "./table.js";

const data = JSON.parse(document.getElementById("data").textContent);
const MARKS = {
  life: ["✕", "a life is lost"],
  copy: ["!", "a last copy is lost"],
  misread: ["?", "a hint is misread"],
};
const PAUSE = 400; // milliseconds for which a person sees their own move, before the partner's
const show = (choices, ...content) => {
  document.getElementById("choices").replaceChildren(...choices.filter(Boolean));
  document.getElementById("main").replaceChildren(...content);
};
const button = (text, onclick, spec = "button") => el(spec, { type: "button", onclick }, text);
const place = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
const address = (where) => `#${new URLSearchParams(where)}`;
let keys = {};

function go(changes) {
  location.replace(address({ ...place(), ...changes }));
}

function choose(label, options, value, onpick) {
  const items = options.map(([key, text]) => el("option", { value: key, selected: key === value }, text));
  return el("select", { "aria-label": label, onchange: (event) => onpick(event.target.value) }, items);
}

// Replays

function timeline(game, turn) {
  const ticks = game.frames.map((frame, index) => {
    const title = [`turn ${index + 1}`, ...frame.marks.map((mark) => MARKS[mark][1])].join(", ");
    const attributes = {
      type: "button",
      title,
      "aria-current": index === turn,
      onclick: () => go({ turn: index + 1 }),
    };
    return el(["button", ...frame.marks].join("."), attributes, MARKS[frame.marks[0]]?.[0]);
  });
  const key = Object.entries(MARKS).map(([mark, [sign, text]]) => el("span", {}, el(`span.${mark}`, {}, sign), text));
  const steps = [button("← Back", keys.ArrowLeft), button("Forward →", keys.ArrowRight), button("Next mark", keys.n)];
  return el("section", {}, el("div.row", {}, steps, el("div.key.faint", {}, key)), el("div.timeline", {}, ticks));
}

function thisTurn(game, frame, turn, isVisible) {
  if (!frame.made) return el("section.panel", {}, el("h2", {}, `The end: ${frame.score} points`));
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
  return el("section.panel", {}, el("h2", {}, `Turn ${turn + 1}: ${frame.made.text}`), isVisible ? others : []);
}

function replay(games, choices) {
  const where = place();
  const game = games.find((one) => one.id === where.game) ?? games[0];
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
  const to = (index) => () => go({ game: game.id, turn: Math.min(Math.max(index, 0), last) + 1 });
  keys = {
    ArrowLeft: to(turn - 1),
    ArrowRight: to(turn + 1),
    Home: to(0),
    End: to(last),
    n: to(nextMark < 0 ? last : nextMark),
  };
  keys.v = () => go({ seat: views[(view + 1) % views.length][0] });

  const titles = games.map((one) => [one.id, one.title]);
  const story = frame.story && el("section.panel.story", {}, el("h2", {}, "A misreading"), frame.story);
  const side = el(
    "div.stack",
    {},
    thisTurn(game, frame, turn, viewer === null || viewer === frame.seat),
    story,
    log(game, turn),
  );
  show(
    [
      ...choices,
      games.length > 1 && choose("game", titles, game.id, (id) => go({ game: id, turn: 1 })),
      choose("view", views, views[view][0], (seat) => go({ seat })),
    ],
    timeline(game, turn),
    el("div.game", {}, table(data.rules, game, frame, { viewer, touched: frame.made?.cards ?? [] }), side),
  );
}

// compare

function matrix(chosen) {
  const widest = Math.max(1, ...data.pairs.map((pair) => pair.gap));
  const cell = (one, other) => {
    const pair = data.pairs.find((some) => some.id === `${Math.min(one, other)}-${Math.max(one, other)}`);
    if (!pair) return el("td.faint", { title: "with itself" }, data.alone[one].toFixed(1));
    const node = el(
      "td",
      {},
      el("a", { href: address({ pair: pair.id }), "aria-current": pair === chosen }, pair.xp.toFixed(1)),
    );
    node.style.background = `color-mix(in oklab, #c8372d ${Math.round((100 * Math.max(pair.gap, 0)) / widest)}%, #24566b)`;
    return node;
  };
  const head = el(
    "tr",
    {},
    el("th", {}),
    data.names.map((_, index) => el("th", { scope: "col" }, index)),
  );
  const rows = data.names.map((name, one) =>
    el(
      "tr",
      {},
      el("th", { scope: "row" }, `${name} · ${one}`),
      data.names.map((_, other) => cell(one, other)),
    ),
  );
  const caption = "The redder a pair, the more it loses beside its scores alone. Click one to see why.";
  return el(
    "section.panel",
    {},
    el("h2", {}, "Each pair's score"),
    el("p.faint", {}, caption),
    el("table", {}, head, rows),
  );
}

function overview() {
  keys = {};
  const pair = data.pairs.find((one) => one.id === place().pair) ?? data.pairs[0];
  const misreadings = pair.misreadings.map(({ lines, game, turn }) => {
    const isHere = data.games.some((one) => one.id === game);
    const link = el("a.example", { href: address({ pair: pair.id, game, turn }) }, "Watch it happen");
    const [often, what, cost, example] = lines;
    return el(
      "div.misreading",
      {},
      el("p", {}, el("b", {}, what)),
      el("p.faint", {}, `${often} ${cost}`),
      el("p", {}, `${example} `, isHere && link),
    );
  });
  const details = el(
    "section.panel",
    {},
    el("h2", {}, "Why this pair loses points"),
    el("p", {}, pair.lines.join(" ")),
    misreadings,
  );
  show([], el("div.overview", {}, matrix(pair), details));
}

// A person's game

let live = null; // the server's last answer
let isBusy = false;

async function ask(what, details = {}) {
  if (isBusy) return;
  isBusy = true;
  const problem = document.getElementById("problem");
  try {
    const name = details.name ?? sessionStorage.getItem("name");
    const body = JSON.stringify({ ...details, name });
    const response = await fetch(what, { method: "POST", headers: { "Content-Type": "application/json" }, body });
    const answer = await response.json();
    if (!response.ok) throw new Error(answer.error);
    problem.textContent = "";
    sessionStorage.setItem("name", name);
    live = answer;
    for (let turn = (details.turn ?? Number.POSITIVE_INFINITY) + 1; turn < live.game.frames.length - 1; turn++) {
      seated(turn);
      await new Promise((resolve) => setTimeout(resolve, PAUSE));
    }
    if (live.over) go({ turn: live.game.frames.length });
    draw();
  } catch (error) {
    problem.textContent = `${error.message}. Your game so far is saved.`;
  } finally {
    isBusy = false;
  }
}

function moveButton(move, turn) {
  const light = (isOn) => () => {
    for (const card of document.querySelectorAll("[data-card]")) {
      card.classList.toggle("touched", isOn && move.cards.includes(Number(card.dataset.card)));
    }
  };
  const attributes = {
    type: "button",
    "data-kind": move.kind,
    onclick: () => ask("move", { game: live.game.id, turn, action: move.action }),
  };
  Object.assign(attributes, { onmouseenter: light(true), onfocus: light(true), onmouseleave: light(false) });
  const words =
    move.value === null
      ? { play: "Play", discard: "Discard" }[move.kind]
      : ["Hint ", hintChip(data.rules, move), ` to slot ${move.slots.join(", ")}`];
  return el("button.move", attributes, words);
}

function seated(turn, picked = null) {
  keys = {};
  const { game, seat } = live;
  const frame = game.frames[turn];
  const isMine = frame.seat === seat && !frame.made;
  const options = { viewer: seat, picked, touched: picked === null ? (game.frames[turn - 1]?.made.cards ?? []) : [] };
  if (isMine) {
    options.pick = (card) => seated(turn, card);
    options.below = (number) => {
      const isHere = frame.hands[number].some((card) => card.id === picked);
      const moves = frame.moves.filter((move) => isHere && move.cards.includes(picked));
      return el(
        "div.row.actions",
        {},
        moves.map((move) => moveButton(move, turn)),
        isHere && moves.length === 0 && "No hint token is left.",
      );
    };
  }
  const prompt = el(
    "h2",
    { id: "prompt", "data-turn": isMine && turn },
    isMine ? "Your turn: click a card" : "Waiting for your partner",
  );
  show(
    [el("span.faint", {}, `${sessionStorage.getItem("name")}, game ${game.id}`)],
    el("section.panel.row.status", { "aria-live": "polite" }, prompt, game.frames[turn - 1]?.made.text),
    el("div.game", {}, table(data.rules, game, frame, options), log(game, turn)),
  );
}

function welcome() {
  const name = el("input", { id: "name", required: true, maxlength: 40, "aria-label": "your name or code" });
  const onsubmit = (event) => {
    event.preventDefault();
    ask("join", { name: name.value });
  };
  const form = el("form.row", { onsubmit }, name, el("button.primary", { type: "submit" }, "Play"));
  const words =
    "Type your name, or the code that you were given. The same one later goes on with your game. New to Hanabi? Read Help first.";
  show([], el("section.panel", {}, el("h2", {}, "Play Hanabi with an agent"), el("p", {}, words), form));
}

function draw() {
  if (live?.over)
    replay([live.game], [button("Play again", () => ask("again", { game: live.game.id }), "button.primary")]);
  else if (live) seated(live.game.frames.length - 1);
  else if (data.live) welcome();
  else if (!data.pairs) replay(data.games, []);
  else if (place().game) replay(data.games, [el("a", { href: address({ pair: place().pair ?? "" }) }, "← Every pair")]);
  else overview();
}

document.getElementById("open-help").addEventListener("click", () => document.getElementById("help").showModal());
addEventListener("hashchange", draw);
addEventListener("keydown", (event) => {
  const action = keys[event.key] ?? keys[event.key.toLowerCase()];
  if (!action || event.altKey || event.ctrlKey || event.metaKey || document.getElementById("help").open) return;
  event.preventDefault();
  action();
});
draw();
if (data.live && sessionStorage.getItem("name")) ask("join");
