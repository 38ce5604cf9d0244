const KEY = "tidewell.theme";
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");

/** Sends `change` when the colours do, for what is drawn on a canvas. */
export const theme = new EventTarget();

export function followTheme() {
  systemIsDark.addEventListener("change", apply);
  apply();
}

/** Switches to the other theme. Switching back follows the system again. */
export function toggleTheme() {
  const next = document.documentElement.dataset.theme === "dark" ? "light" : "dark";
  if (next === systemTheme()) localStorage.removeItem(KEY);
  else localStorage.setItem(KEY, next);
  apply();
}

function systemTheme() {
  return systemIsDark.matches ? "dark" : "light";
}

function apply() {
  document.documentElement.dataset.theme = localStorage.getItem(KEY) ?? systemTheme();
  theme.dispatchEvent(new Event("change"));
}
