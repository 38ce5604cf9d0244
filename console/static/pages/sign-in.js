import { failureOf, signIn } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { failureNote } from "../widgets/parts.js";

/** @param {() => void} onSignedIn */
export function signInPage(onSignedIn) {
  const user = h("input", {
    name: "user",
    autocomplete: "username",
    autocapitalize: "off",
    required: true,
  });
  const password = h("input", {
    name: "password",
    type: "password",
    autocomplete: "current-password",
  });
  const submit = h("button", { class: "button primary" }, "Sign in");
  const outcome = h("div");

  /** @param {SubmitEvent} event */
  async function onsubmit(event) {
    event.preventDefault();
    submit.disabled = true;
    try {
      await signIn(user.value, password.value);
      onSignedIn();
    } catch (error) {
      fill(outcome, failureNote(failureOf(error)));
      password.select();
    }
    submit.disabled = false;
  }

  queueMicrotask(() => user.focus());
  const form = h(
    "form",
    { onsubmit },
    h("img", { src: "/console/logo.svg", alt: "", width: 40, height: 40 }),
    h("h1", {}, "Sign in to Tidewell"),
    h("label", {}, "User", user),
    h("label", {}, "Password", password),
    outcome,
    submit,
  );
  return h("main", { class: "sign-in" }, form);
}
