// Finds tasks by name. Their panels are HTML that mthol escaped, and then packed with gzip.
"use strict";
const PAGE = 6;
const { labels, packs, packSize } = JSON.parse(document.getElementById("packed").textContent);
const finder = document.getElementById("finder");
const search = finder.querySelector("input");
const tally = finder.querySelector("output");
const panels = document.getElementById("panels");
const more = document.getElementById("more");
const firstPanels = panels.innerHTML;

async function unpack(text) {
  const bytes = Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).json();
}

const opened = new Map();
async function panel(task) {
  const pack = Math.floor(task / packSize);
  if (!opened.has(pack)) opened.set(pack, unpack(packs[pack]));
  return (await opened.get(pack))[task % packSize];
}

const folded = (text) => text.normalize("NFKD").replace(/\p{Diacritic}/gu, "").toLowerCase().trim();
const names = unpack(labels).then((texts) => texts.map(folded));

// The tasks whose names hold the query, with any that equals it first.
async function matching(query) {
  const all = await names;
  const tasks = [...all.keys()].filter((task) => all[task].includes(query));
  return tasks.sort((a, b) => (all[b] === query) - (all[a] === query));
}

let shown = 0;
let latest = 0;
async function show(count) {
  const turn = ++latest;
  const query = folded(search.value);
  const tasks = await matching(query);
  const html = await Promise.all(tasks.slice(0, count).map(panel));
  if (turn !== latest) return;
  shown = html.length;
  panels.innerHTML = count ? html.join("") : firstPanels;
  const total = tasks.length.toLocaleString("en");
  tally.value = !count ? "" : tasks.length ? `Showing ${shown} of ${total}.` : "No name holds that.";
  more.textContent = count ? "Show more" : "Go through them all";
  more.hidden = shown === tasks.length;
  finder.hidden = false;
}

search.addEventListener("input", () => show(search.value.trim() ? PAGE : 0));
more.addEventListener("click", async () => {
  const isFirst = !shown;
  await show(Math.max(PAGE, 2 * shown));
  if (isFirst) finder.scrollIntoView();
});
show(0);
