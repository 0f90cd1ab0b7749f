"use strict";

const byId = (id) => document.getElementById(id);
const rows = [...document.querySelectorAll("article")].map((element, index) => ({
  element,
  index,
  name: element.querySelector("h2").textContent,
  text: [...element.querySelectorAll("h2, .file")].map((each) => each.textContent.toLowerCase()).join("\n"),
  seeing: Number(element.dataset.seeing),
  warned: element.querySelector(".warning") !== null,
  // All local pages share one store, and two of them may grade one image for different things.
  key: `astro-fluxflow ${location.pathname} ${element.dataset.key}`,
  grade: null,
}));
const rowOf = new Map(rows.map((row) => [row.element, row]));
const collator = new Intl.Collator(undefined, { numeric: true });
const orders = {
  given: (a, b) => a.index - b.index,
  name: (a, b) => collator.compare(a.name, b.name),
  grade: (a, b) => (b.grade ?? -1) - (a.grade ?? -1),
  seeing: (a, b) => a.seeing - b.seeing,
};
const filters = {
  all: () => true,
  ungraded: (row) => row.grade === null,
  1: (row) => row.grade >= 1,
  2: (row) => row.grade >= 2,
  3: (row) => row.grade >= 3,
  warned: (row) => row.warned,
  clean: (row) => !row.warned,
};
let shown = rows;
let current = null;

function withStorage(action) {
  try {
    action(localStorage);
  } catch {
    byId("unsaved").hidden = false;
  }
}

function showGrade(row, grade) {
  row.grade = grade;
  for (const button of row.element.querySelectorAll("button")) {
    button.setAttribute("aria-pressed", Number(button.value) === grade);
  }
}

function showCount() {
  const graded = rows.filter((row) => row.grade !== null).length;
  byId("count").value = `${shown.length} of ${rows.length} shown, ${graded} graded`;
}

function setGrade(row, grade) {
  showGrade(row, grade);
  withStorage((store) => (grade === null ? store.removeItem(row.key) : store.setItem(row.key, grade)));
  showCount();
}

function select(row) {
  current?.element.classList.remove("current");
  current = row;
  current?.element.classList.add("current");
}

function isOnScreen(row) {
  const box = row.element.getBoundingClientRect();
  const middle = (box.top + box.bottom) / 2;
  return middle > document.querySelector("header").offsetHeight && middle < innerHeight;
}

function step(by) {
  select(shown[shown.indexOf(current) + by] ?? current);
  current?.element.focus({ preventScroll: true });
  current?.element.scrollIntoView({ block: "center" });
}

function filter() {
  const wanted = byId("search").value.toLowerCase();
  const passes = filters[byId("show").value];
  for (const row of rows) {
    row.element.hidden = !(row.text.includes(wanted) && passes(row));
  }
  shown = rows.filter((row) => !row.element.hidden);
  select(shown[0]);
  showCount();
  scrollTo(0, 0);
}

function sort() {
  rows.sort((a, b) => orders[byId("sort").value](a, b) || orders.given(a, b));
  document.querySelector("main").append(...rows.map((row) => row.element));
  filter();
}

function save() {
  const lines = [...rows].sort(orders.given).map((row) => `${row.element.dataset.csv},${row.grade ?? ""}\n`);
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob(["name,ra,dec,file,grade\n", ...lines], { type: "text/csv" }));
  link.download = `${document.title}_grades.csv`;
  link.click();
}

document.querySelector("main").addEventListener("click", (event) => {
  const row = rowOf.get(event.target.closest("article"));
  select(row ?? current);
  if (event.target.matches("button")) {
    const grade = Number(event.target.value);
    setGrade(row, row.grade === grade ? null : grade);
  }
});
document.addEventListener("keydown", (event) => {
  if (!current || event.target.matches("input") || event.ctrlKey || event.metaKey || event.altKey) {
    return;
  }
  if (!/^[0-3jk]$/.test(event.key)) {
    return;
  }
  event.preventDefault();
  // Neither scrolling away nor holding a key down may grade a row unseen.
  if (!isOnScreen(current)) {
    select(shown.find(isOnScreen) ?? current);
  } else if (event.key === "j" || event.key === "k") {
    step(event.key === "j" ? 1 : -1);
  } else if (!event.repeat) {
    setGrade(current, Number(event.key));
    step(1);
  }
});
byId("search").addEventListener("input", filter);
byId("show").addEventListener("change", filter);
byId("sort").addEventListener("change", sort);
byId("save").addEventListener("click", save);

withStorage((store) => {
  for (const row of rows.filter((each) => store.getItem(each.key) !== null)) {
    showGrade(row, Number(store.getItem(row.key)));
  }
});
filter();
