(() => {
  const $ = (id) => document.getElementById(id), files = JSON.parse($("files").textContent), SMALL_SCREEN = 700;

  for (const button of document.querySelectorAll("[data-file]")) {
    button.hidden = false;
    button.addEventListener("click", async () => {
      const packed = Uint8Array.from(atob(files[button.dataset.file]), (letter) => letter.charCodeAt(0));
      const content = await new Response(new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"))).blob();
      Object.assign(document.createElement("a"), { href: URL.createObjectURL(content), download: button.dataset.file }).click();
    });
  }

  if ($("copy")) {
    $("copy").hidden = false;
    $("copy").addEventListener("click", async () => {
      getSelection().selectAllChildren($("command"));
      // A notebook's frame, or a page without HTTPS, has no clipboard.
      const copied = await navigator.clipboard?.writeText($("command").textContent).then(() => true, () => false);
      $("copied").textContent = copied ? "Copied." : "The command is selected: copy it with Ctrl+C or Cmd+C.";
    });
  }

  // A notebook's frame would take these links for the notebook's own address.
  for (const link of document.querySelectorAll("nav a")) {
    link.addEventListener("click", (event) => {
      if (location.protocol !== "about:") return;
      event.preventDefault();
      $(link.getAttribute("href").slice(1)).scrollIntoView();
    });
  }

  const boxes = [...document.querySelectorAll(".scroll")].map((box) => {
    const cue = Object.assign(document.createElement("p"), { className: "cue", hidden: true });
    const table = box.querySelector("table");
    cue.textContent = `Scroll sideways for the rest of this ${table ? "table" : "figure"} \u2192`;
    box.before(cue);
    for (const cell of table?.querySelectorAll("td") ?? []) cell.dataset.column = table.rows[0].cells[cell.cellIndex].textContent;
    return { box, cue, table };
  });
  let fittedTo = null;

  function fit() {
    // A phone also reports a new size when its address bar slides away.
    if (innerWidth === fittedTo) return;
    fittedTo = innerWidth;
    const overflows = ({ box }) => box.scrollWidth > box.clientWidth + 1;
    for (const { table } of boxes) table?.classList.remove("stacked");
    const wide = boxes.filter(overflows);
    for (const { table } of innerWidth < SMALL_SCREEN ? wide : []) table?.classList.add("stacked");
    const cut = new Set(wide.filter(overflows));
    for (const each of boxes) {
      each.cue.hidden = !cut.has(each);
      each.box.tabIndex = cut.has(each) ? 0 : -1;
    }
  }
  addEventListener("resize", fit);
  fit();
})();
