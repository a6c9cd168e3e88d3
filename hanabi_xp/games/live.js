// A person's game. The server holds it, and a request that is sent twice changes nothing the second time.

import { button, go, replay, setKeys, show } from "./replay.js";
import { el, hintChip, log, table } from "./table.js";

const PATIENCE = 20_000; // milliseconds to wait for the server
let live = null; // the server's last answer
let sending = false;
let problem = null; // what to tell the person, and the request to try again

async function ask(rules, what, details) {
  if (sending) return;
  sending = what;
  problem = null;
  drawLive(rules);
  try {
    const body = JSON.stringify({ name: live?.name, ...details });
    const request = { method: "POST", headers: { "Content-Type": "application/json" }, body };
    const response = await fetch(what, { ...request, signal: AbortSignal.timeout(PATIENCE) });
    const answer = await response.json();
    if (answer.error) problem = { text: `${answer.error}.` };
    else if (!answer.game) throw new Error("no game");
    else {
      live = answer;
      if (what === "move" && !answer.made)
        problem = {
          text: "That move was not made, because the game had gone on in another tab. This is the game now.",
        };
      if (live.over) go({ game: live.game.id, turn: live.game.frames.length });
      if (live.over || what !== "move") scrollTo(0, 0);
    }
  } catch {
    const lost = what === "move" ? ", so your move may not have been made" : "";
    const text = `The server did not answer${lost}. Check your connection, and try again. If that fails, tell whoever sent you the link.`;
    problem = { text, again: () => ask(rules, what, details) };
  }
  sending = false;
  drawLive(rules);
}

function leave(rules) {
  live = problem = null;
  history.replaceState(null, "", location.pathname);
  drawLive(rules);
}

/** Stays at the bottom of the screen, with any problem. */
function dock(...content) {
  const again = problem?.again && button("Try again", problem.again, "button.primary");
  return el("div.dock", {}, el("p", { id: "problem", role: "alert" }, problem?.text, " ", again), content);
}

function whose(rules) {
  const out = button("Not you? Leave", () => sending || leave(rules));
  return [el("span", {}, "Playing as ", el("bdi", {}, live.name), `, game ${live.game.id}`), out];
}

function moveButton(rules, move, turn) {
  const light = (isOn) => () => {
    for (const card of document.querySelectorAll("[data-card]")) {
      card.classList.toggle("lit", isOn && move.cards.includes(Number(card.dataset.card)));
    }
  };
  const attributes = {
    type: "button",
    "data-kind": move.kind,
    disabled: Boolean(move.objection),
    onclick: () => ask(rules, "move", { game: live.game.id, turn, action: move.action }),
    onmouseenter: light(true),
    onfocus: light(true),
    onmouseleave: light(false),
  };
  const words =
    move.value === null
      ? { play: "Play", discard: "Discard" }[move.kind]
      : ["Hint ", hintChip(rules, move), ` to slot ${move.slots.join(", ")}`];
  return el("button.move", attributes, words);
}

/** Each move keeps its place, whether or not it is allowed. */
function actions(rules, frame, turn, picked) {
  const moves = [...frame.moves, ...frame.barred].filter((move) => move.cards.includes(picked));
  moves.sort((one, other) => one.action - other.action);
  const objection = moves.find((move) => move.objection)?.objection;
  const words = sending
    ? "Sending your move…"
    : "Click one of your cards to play or discard it, or a partner's to hint.";
  return [
    el("p.faint", {}, objection ? `Not now: ${objection}.` : moves.length === 0 && words),
    el(
      "div.actions",
      {},
      moves.map((move) => moveButton(rules, move, turn)),
    ),
  ];
}

function seated(rules, picked = null) {
  const { game, seat } = live;
  const turn = game.frames.length - 1;
  const frame = game.frames[turn];
  const round = game.frames.slice(Math.max(turn - game.seats.length, 0), turn).map((earlier) => earlier.made);
  const hints = round.filter((made) => made.value !== null && made.seat === seat);
  const pick = !sending && ((card) => seated(rules, card));
  const options = { viewer: seat, pick, picked, hints, touched: hints.flatMap((hint) => hint.cards) };
  const prompt = el(
    "h2",
    { id: "prompt", "data-turn": !sending && turn },
    sending ? "Sending your move…" : "Your turn",
  );
  const recent = el(
    "ol.recent",
    {},
    round.map((made) => el("li", {}, made.text)),
  );
  show(
    whose(rules),
    el(
      "section.panel.status",
      { "aria-live": "polite" },
      prompt,
      frame.notice && el("p.notice", {}, frame.notice),
      recent,
    ),
    el("div.game", {}, table(rules, game, frame, options), log(game, turn)),
    dock(actions(rules, frame, turn, picked)),
  );
}

function welcome(rules) {
  const typed = document.getElementById("name")?.value ?? "";
  const name = el("input", { id: "name", value: typed, required: true, "aria-label": "your name or code" });
  const onsubmit = (event) => {
    event.preventDefault();
    ask(rules, "join", { name: name.value });
  };
  const submit = el("button.primary", { type: "submit" }, sending ? "Joining…" : "Play");
  const words =
    "Type your name, or the code that you were given. The same one later goes on with your game. New to Hanabi? Read Help first.";
  const form = el("form.row", { onsubmit }, name, submit);
  show([], el("section.panel", {}, el("h2", {}, "Play Hanabi with an agent"), el("p", {}, words), form), dock());
}

export function drawLive(rules) {
  setKeys({});
  if (!live) return welcome(rules);
  history.replaceState({ name: live.name }, ""); // It lasts through a reload, and needs no storage or cookie.
  if (!live.over) return seated(rules);
  const again = button("Play again", () => ask(rules, "again", { game: live.game.id }), "button.primary");
  replay(rules, [live.game], live.game, [...whose(rules), again], problem && dock());
}

/** With the code in the link, or else under the name that this tab had before a reload. */
export function join(rules) {
  const link = new URLSearchParams(location.search);
  const name = link.get("name") || link.get("PROLIFIC_PID") || history.state?.name;
  if (name) ask(rules, "join", { name });
}
