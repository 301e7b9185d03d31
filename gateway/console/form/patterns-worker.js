// The worker of patterns.js. It posts each check that fails, and then null.

addEventListener("message", ({ data: checks }) => {
  for (const check of checks) {
    try {
      if (!new RegExp(check.pattern, "u").test(check.text)) postMessage(check);
    } catch {
      // The called node may understand a pattern that the browser does not.
    }
  }
  postMessage(null);
});
