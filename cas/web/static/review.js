// Keys for the review queue. They press the same buttons that a mouse would, so the page works without them.
const items = [...document.querySelectorAll(".item")];
const banner = document.getElementById("decided");

// The address names the document in hand, so Back and reload return to it. If it has gone, none takes its place.
function resume() {
  const target = location.hash ? document.getElementById(location.hash.slice(1)) : items[0];
  target?.focus();
  target?.scrollIntoView({ block: "nearest" });
}
history.scrollRestoration = "manual";
resume();
document.addEventListener("focusin", (event) => {
  const item = event.target.closest(".item");
  if (item) history.replaceState(null, "", `#${item.id}`);
});

let sent = false;
document.addEventListener("submit", () => (sent = true));
window.addEventListener("pageshow", () => {
  sent = false;
  // Firefox drops the focus when it goes back to a page.
  const regain = () => document.activeElement === document.body && resume();
  regain();
  setTimeout(regain);
});

// The second half of a double press lands on the next page, where another document has taken the first one's place.
function isDouble(key) {
  const [last, time] = JSON.parse(sessionStorage.getItem("pressed") ?? "[]");
  sessionStorage.setItem("pressed", JSON.stringify([key, Date.now()]));
  return key === last && Math.abs(Date.now() - time) < 500;
}

function inSight(item) {
  const { top, bottom } = item.getBoundingClientRect();
  return bottom > (banner?.getBoundingClientRect().bottom ?? 0) + 40 && bottom > 40 && top < innerHeight - 40;
}

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || sent) return;
  const item = event.target.closest(".item");
  if (event.target.matches("input, select")) {
    if (item && ["Escape", "Enter"].includes(event.key)) {
      event.preventDefault();
      item.focus();
    }
    return;
  }
  const step = { j: 1, k: -1 }[event.key];
  const control =
    event.key === "u" ? banner?.querySelector("button") : item?.querySelector(`[data-key="${CSS.escape(event.key)}"]`);
  if (step) items[item ? items.indexOf(item) + step : 0]?.focus();
  else if (!control || event.repeat) return; // a key that is held down must not decide one document after another
  else if (control.matches("input")) control.focus();
  else if (item?.contains(control) && !inSight(item)) item.scrollIntoView({ block: "center" }); // show it first
  else if (!isDouble(event.key)) control.click();
  event.preventDefault();
});
