// Keys for the review queue. They press the same buttons that a mouse would, so the page works without them.
const items = [...document.querySelectorAll(".item")];
const wanted = Number(location.hash.replace("#item-", "")) || 1;
(items[wanted - 1] ?? items.at(-1)).focus();

let sent = false;
document.addEventListener("submit", () => (sent = true));
window.addEventListener("pageshow", () => (sent = false));

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || sent) return;
  const item = event.target.closest(".item");
  if (event.target.matches("input, select")) {
    if (item && ["Escape", "Enter"].includes(event.key)) item.focus();
    return;
  }
  const step = { j: 1, k: -1 }[event.key];
  // A key that is held down must not decide one document after another.
  const control = event.repeat ? null : item?.querySelector(`[data-key="${CSS.escape(event.key)}"]`);
  if (step) items[item ? items.indexOf(item) + step : 0]?.focus();
  else if (control?.matches("input")) control.focus();
  else if (control) control.click();
  else return;
  event.preventDefault();
});
