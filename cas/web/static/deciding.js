// The second half of a double click may land on the next page, where another button has taken the first one's place.
document.addEventListener("click", (event) => event.detail > 1 && event.target.closest("button") && event.preventDefault());

// Ask before leaving answers that are not saved.
document.addEventListener("input", (event) => event.target.closest("form[data-unsaved]")?.setAttribute("data-unsaved", "true"));
document.addEventListener("submit", (event) => event.target.matches("[data-unsaved]") && (event.target.dataset.unsaved = ""));
window.addEventListener("beforeunload", (event) => document.querySelector('[data-unsaved="true"]') && event.preventDefault());
