// Under a prose-only Protocol Document, the request and the reply are strings.
function handle(request, skills) {
  const { words } = skills["count-words"]({ text: request });
  return `${Math.ceil(words / 2)} s`;
}
