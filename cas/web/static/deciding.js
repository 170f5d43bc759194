// The second half of a double click may land on the next page, where another button has taken the first one's place.
document.addEventListener("click", (event) => event.detail > 1 && event.target.closest("button") && event.preventDefault());
