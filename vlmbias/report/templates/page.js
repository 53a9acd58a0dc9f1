"use strict";
// Names, labels and responses reach the page only as text nodes, never as markup.

const CARDS_AT_ONCE = 36;
const CUE_COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"];
const ANY = -1;
const thumbnails = JSON.parse(document.getElementById("thumbnails").textContent);

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

function fill(select, names, first) {
  if (first) select.add(new Option(first, ANY));
  names.forEach((name, place) => select.add(new Option(name, place)));
}

function save(name, address) {
  Object.assign(element("a"), { download: name, href: address }).click();
}

function saveFigure(figure, kind) {
  const image = figure.querySelector("img");
  const name = `${figure.dataset.name}.${kind}`;
  if (kind === "svg") return save(name, image.src);
  const scale = Number(document.body.dataset.dpi) / 96; // CSS pixels in an inch
  const canvas = element("canvas");
  canvas.width = Math.round(image.naturalWidth * scale);
  canvas.height = Math.round(image.naturalHeight * scale);
  canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
  canvas.toBlob((blob) => save(name, URL.createObjectURL(blob)));
}

async function copyParagraph(button) {
  const paragraph = button.closest(".methods").querySelector(".paragraph");
  getSelection().selectAllChildren(paragraph);
  try {
    await navigator.clipboard.writeText(paragraph.textContent);
    button.textContent = "Copied";
  } catch {
    button.textContent = "Selected: copy it with the keyboard";
  }
}

function addMenu(section) {
  const choices = [...section.querySelectorAll("[data-choice]")];
  if (choices.length < 2) return;
  const select = element("select");
  fill(select, choices.map((choice) => choice.dataset.choice));
  const show = () => choices.forEach((choice, place) => (choice.hidden = place !== select.selectedIndex));
  select.addEventListener("change", show);
  choices[0].before(element("div", "controls", element("label", "", "Observer ", select)));
  show();
}

function setUpGallery(root) {
  const { cues, labels, absent, stimuli, observers } = JSON.parse(root.querySelector("script").textContent);
  const control = (name) => root.querySelector(`[name="${name}"]`);
  const chosen = (name) => Number(control(name).value);
  const [cards, more] = [root.querySelector(".cards"), root.querySelector(".more")];
  const outcomes = [...(cues.length > 1 ? cues : ["right"]), "another label", "invalid", "no conflict"];
  const [OTHER, INVALID, NO_CONFLICT] = [cues.length, cues.length + 1, cues.length + 2];
  let outcome = ANY;
  let matches = [];

  function outcomeOf(stimulus, label) {
    const shown = stimulus.labels.filter((code) => labels[code] !== absent);
    if (new Set(shown).size < cues.length) return NO_CONFLICT;
    if (label < 0) return INVALID;
    return stimulus.labels.includes(label) ? stimulus.labels.indexOf(label) : OTHER;
  }

  // The share of an observer's answers to a stimulus that had this outcome.
  function share(observer, place, wanted) {
    const [counts] = observers[observer].answers[place] ?? [[]];
    const sum = (pairs) => pairs.reduce((total, [, count]) => total + count, 0);
    const own = counts.filter(([label]) => wanted === ANY || outcomeOf(stimuli[place], label) === wanted);
    return own.length && sum(own) / sum(counts);
  }

  function answer(observer, place) {
    const [counts, confidence, response] = observers[observer].answers[place];
    const isSeveral = counts.length > 1 || counts[0][1] > 1;
    const words = counts.map(([label, count]) => `${labels[label] ?? "invalid"}${isSeveral ? `\u00a0×${count}` : ""}`);
    const kind = outcomeOf(stimuli[place], counts[0][0]);
    const facts = [!isSeveral && kind !== INVALID && outcomes[kind], confidence !== null && `${confidence}%`];
    const shown = element("div", "answer", element("strong", "", words.join(", ")));
    shown.append(...facts.filter(Boolean).map((fact) => ` · ${fact}`));
    shown.title = observers[observer].name;
    if (kind < OTHER) shown.style.setProperty("--mark", CUE_COLOURS[kind % CUE_COLOURS.length]);
    if (response !== undefined) shown.append(element("div", "response", response));
    return shown;
  }

  function card(place) {
    const { name, image, labels: truth } = stimuli[place];
    const made = element("li");
    if (image !== null) made.append(Object.assign(element("img"), { src: thumbnails[image], alt: name }));
    made.append(element("div", "name", name));
    made.append(...cues.map((cue, index) => element("div", "truth", `${cue}: ${labels[truth[index]]}`)));
    made.append(...[chosen("observer"), chosen("other")].filter((o) => o !== ANY).map((o) => answer(o, place)));
    return made;
  }

  function showMore() {
    const start = cards.children.length;
    cards.append(...matches.slice(start, start + CARDS_AT_ONCE).map(card));
    more.hidden = cards.children.length === matches.length;
    const status = `Showing ${cards.children.length} of ${matches.length} stimuli.`;
    root.querySelector("[role=status]").textContent = status;
  }

  function update() {
    const [observer, other, label] = ["observer", "other", "class"].map(chosen);
    const text = control("search").value.trim().toLowerCase();
    const pool = [...stimuli.keys()].filter(
      (place) =>
        (label === ANY || stimuli[place].labels[0] === label) &&
        stimuli[place].name.toLowerCase().includes(text) &&
        (other === ANY || share(other, place, chosen("other-outcome"))),
    );
    const having = (wanted) => pool.filter((place) => share(observer, place, wanted));
    for (const button of root.querySelectorAll(".outcomes button")) {
      const wanted = Number(button.value);
      const count = having(wanted).length;
      button.textContent = `${outcomes[wanted] ?? "all"} (${count})`;
      button.setAttribute("aria-pressed", wanted === outcome);
      button.hidden = wanted > OTHER && !count && wanted !== outcome;
    }
    control("other-outcome").disabled = other === ANY;
    matches = having(outcome).sort((a, b) => share(observer, b, outcome) - share(observer, a, outcome));
    cards.replaceChildren();
    showMore();
  }

  const names = observers.map((observer) => observer.name);
  fill(control("observer"), names);
  fill(control("other"), names, "no one");
  fill(control("other-outcome"), outcomes.slice(0, NO_CONFLICT), "anything");
  fill(control("class"), labels, "all");
  root.querySelector(".second").hidden = observers.length < 2;
  for (const value of [ANY, ...outcomes.keys()]) {
    const button = Object.assign(element("button"), { type: "button", value });
    button.addEventListener("click", () => {
      outcome = value;
      update();
    });
    root.querySelector(".outcomes").append(button);
  }
  root.addEventListener("input", update);
  more.addEventListener("click", showMore);
  update();
}

document.querySelectorAll("section").forEach(addMenu);
document.querySelectorAll(".gallery").forEach(setUpGallery);
document.addEventListener("click", ({ target }) => {
  if (target.dataset.save) saveFigure(target.closest("figure"), target.dataset.save);
  if ("copy" in target.dataset) copyParagraph(target);
});
