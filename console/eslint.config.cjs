// CommonJS, since only `require` looks in NODE_PATH, where scripts/lint has the packages.
const typescript = require("typescript-eslint");

module.exports = [
  ...typescript.configs.recommendedTypeChecked,
  {
    languageOptions: { parserOptions: { project: "tsconfig.json", tsconfigRootDir: __dirname } },
    rules: {
      eqeqeq: "error",
      "no-eval": "error",
      "no-restricted-properties": [
        "error",
        ...["innerHTML", "outerHTML", "insertAdjacentHTML", "srcdoc", "setHTMLUnsafe"].map((property) => ({
          property,
          message: "Text must stay text: make elements with h().",
        })),
      ],
    },
  },
];
