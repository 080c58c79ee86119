// `make lint` installs ESLint inside .venv, so that the project needs no package.json.
import { createRequire } from "node:module";

const require = createRequire(new URL("../.venv/eslint/", import.meta.url));
const AS_MARKUP = ["innerHTML", "outerHTML", "insertAdjacentHTML", "setHTMLUnsafe", "createContextualFragment", "srcdoc"];
const message = "Recorded text must stay text.";

export default [
  require("@eslint/js").configs.recommended,
  {
    languageOptions: { globals: require("globals").browser },
    rules: {
      eqeqeq: "error",
      "no-eval": "error",
      "no-implied-eval": "error",
      "no-new-func": "error",
      "no-script-url": "error",
      "no-var": "error",
      "prefer-const": "error",
      // A browser defines these, so a variable that was never declared would pass for one.
      "no-restricted-globals": ["error", "event", "name", "status", "length", "top", "parent", "open", "close", "stop"],
      "no-restricted-properties": [
        "error",
        ...AS_MARKUP.map((property) => ({ property, message })),
        { object: "document", property: "write", message },
      ],
    },
  },
  { files: ["replay/render/templates/scripts/*.js"], languageOptions: { sourceType: "script" } },
  { files: ["**/*.cjs"], languageOptions: { globals: require("globals").node } },
];
