"use strict";
const PAGE_SIZE = 25;
const getElement = (id) => document.getElementById(id);

for (const button of document.querySelectorAll("[data-copy]")) {
  button.hidden = !navigator.clipboard;
  button.addEventListener("click", async () => {
    await navigator.clipboard.writeText(button.previousElementSibling.textContent);
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = "Copy"), 1500);
  });
}

async function unpackCases(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  const lines = (await new Response(stream).text()).split("\n").filter(Boolean);
  return lines.map((line) => JSON.parse(line)).map(([id, tags, searchText, html]) => ({ id, tags, searchText, html }));
}

// Each case's HTML was rendered and escaped with the rest of the page.
function initializeCaseList(cases, list, form) {
  let matchingCases = [];

  function appendNextPage() {
    const start = list.children.length;
    const nextCases = matchingCases.slice(start, start + (start ? 4 * PAGE_SIZE : PAGE_SIZE));
    list.insertAdjacentHTML("beforeend", nextCases.map((entry) => entry.html).join(""));
    const [visibleCount, totalCount] = [list.children.length, matchingCases.length].map((count) => count.toLocaleString("en"));
    getElement("shown").textContent = matchingCases.length ? `Showing ${visibleCount} of ${totalCount}.` : "No case matches.";
    getElement("more").hidden = list.children.length === matchingCases.length;
    return list.children[start]?.firstElementChild;
  }

  function showCases(selectedCases) {
    matchingCases = selectedCases;
    list.replaceChildren();
    return appendNextPage();
  }

  function applyFilters() {
    const terms = form.elements.words.value.toLowerCase().split(/\s+/);
    const tags = [form.elements.status?.value, form.elements.kind.value].filter(Boolean);
    const matchesFilters = (entry) =>
      tags.every((tag) => entry.tags.includes(tag)) && terms.every((term) => entry.searchText.includes(term));
    showCases(cases.filter(matchesFilters));
  }

  function openLinkedCase(hash) {
    const id = new URLSearchParams(hash.slice(1)).get("case");
    const linkedCases = cases.filter((entry) => entry.id === id);
    if (!linkedCases.length) return;
    form.reset();
    form.elements.words.value = id;
    const summary = showCases(linkedCases);
    summary.parentElement.open = true;
    getElement("cases").scrollIntoView();
    summary.focus({ preventScroll: true });
  }

  form.hidden = false;
  form.addEventListener("input", applyFilters);
  form.addEventListener("submit", (event) => event.preventDefault());
  getElement("more").addEventListener("click", () => appendNextPage().focus());
  document.addEventListener("click", (event) => openLinkedCase(event.target.closest("a[href^='#']")?.hash ?? ""));
  addEventListener("hashchange", () => openLinkedCase(location.hash));
  applyFilters();
  openLinkedCase(location.hash);
}

const caseList = getElement("list");
if (caseList) {
  unpackCases(caseList.dataset.cases).then((cases) => initializeCaseList(cases, caseList, getElement("filters")));
}
