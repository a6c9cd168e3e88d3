// Chooses what to show: a person's game, a replay, or the matrix of `compare`.

import { drawLive, join } from "./live.js";
import { address, onKey, place, replay, setKeys, show } from "./replay.js";
import { el } from "./table.js";

const data = JSON.parse(document.getElementById("data").textContent);

function matrix(chosen) {
  const widest = Math.max(1, ...data.pairs.map((pair) => pair.gap));
  const cell = (one, other) => {
    const pair = data.pairs.find((some) => some.id === `${Math.min(one, other)}-${Math.max(one, other)}`);
    if (!pair) return el("td.faint", { title: "with itself" }, data.alone[one].toFixed(1));
    const link = { id: `cell-${one}-${other}`, href: address({ pair: pair.id }), "aria-current": pair === chosen };
    const node = el("td", {}, el("a", link, pair.xp.toFixed(1)));
    node.style.background = `color-mix(in oklab, #c8372d ${Math.round((100 * Math.max(pair.gap, 0)) / widest)}%, #24566b)`;
    return node;
  };
  const head = el(
    "tr",
    {},
    el("th", {}),
    data.names.map((name) => el("th", { scope: "col" }, el("span", {}, name))),
  );
  const rows = data.names.map((name, one) =>
    el(
      "tr",
      {},
      el("th", { scope: "row" }, name),
      data.names.map((_, other) => cell(one, other)),
    ),
  );
  const caption = "The redder a pair, the more it loses beside its scores alone. Click one to see why.";
  const title = el("h2", {}, "Each pair's score");
  return el("section.panel", {}, title, el("p.faint", {}, caption), el("table", {}, head, rows));
}

function overview(pair) {
  const misreadings = pair.misreadings.map(({ lines, game, turn }) => {
    const link = data.games.some((one) => one.id === game)
      ? el("a.example", { href: address({ pair: pair.id, game, turn }) }, "Watch it happen")
      : `This page is full, with ${data.games.length} games. To watch it, run compare on these two alone.`;
    const [what, cost, example] = lines;
    const parts = [el("p", {}, el("b", {}, what)), el("p.faint", {}, cost), el("p", {}, `${example} `, link)];
    return el("div.misreading", {}, parts);
  });
  const details = el("section.panel", {}, el("h2", {}, pair.title), el("p", {}, pair.lines.join(" ")), misreadings);
  show([], el("div.overview", {}, matrix(pair), details));
}

function missing(what, id) {
  const start = el("a", { href: "#" }, "Go to its start.");
  show([], el("section.panel", { role: "alert" }, `This page does not hold ${what} ${id}. `, start));
}

function draw() {
  if (data.live) return drawLive(data.rules);
  setKeys({});
  const where = place();
  if (data.pairs && !where.game) {
    const pair = where.pair ? data.pairs.find((one) => one.id === where.pair) : data.pairs[0];
    return pair ? overview(pair) : missing("pair", where.pair);
  }
  if (document.querySelector(".overview")) scrollTo(0, 0);
  const game = where.game ? data.games.find((one) => one.id === where.game) : data.games[0];
  const back = data.pairs && el("a", { href: address({ pair: where.pair ?? "" }) }, "← Every pair");
  return game ? replay(data.rules, data.games, game, [back]) : missing("game", where.game);
}

function fillHelp({ copies, ranks, colors }) {
  const counts = copies.map((number, rank) => `${number} of rank ${rank + 1}`).join(", ");
  const example = `${colors[0][0].toUpperCase()}1 is a ${colors[0]} 1`;
  const facts = { copies: counts, top: ranks, perfect: colors.length * ranks, example };
  for (const node of document.querySelectorAll("[data-fact]")) node.textContent = facts[node.dataset.fact];
}

fillHelp(data.rules);
document.getElementById("open-help").addEventListener("click", () => {
  const isReplay = !data.live || document.querySelector(".timeline") !== null;
  for (const node of document.querySelectorAll(".if-playing")) node.hidden = isReplay;
  for (const node of document.querySelectorAll(".if-replay")) node.hidden = !isReplay;
  document.getElementById("help").showModal();
});
addEventListener("hashchange", draw);
addEventListener("keydown", onKey);
draw();
if (data.live) join(data.rules);
