#!/bin/sh
# Check asyncapi.json, and the schemas that it refers to, with the official parser. Needs Node.js.
set -eu
document="${1:-$(cd "$(dirname "$0")" && pwd)/asyncapi.json}"
scratch="$(mktemp -d)"
trap 'rm -rf "$scratch"' EXIT
npm install --prefix "$scratch" --silent --ignore-scripts --no-audit --no-fund @asyncapi/parser@3.6.6
NODE_PATH="$scratch/node_modules" node - "$document" <<'SCRIPT'
const { Parser, fromFile } = require("@asyncapi/parser");
fromFile(new Parser(), process.argv[2]).parse().then(({ document, diagnostics }) => {
  const faults = diagnostics.filter(({ severity }) => severity <= 1); // errors and warnings
  for (const { path, message } of faults) console.error(`${path.join(".")}: ${message}`);
  if (faults.length || !document) process.exit(1);
  console.log(`Valid AsyncAPI ${document.version()}, with ${document.allMessages().length} messages.`);
});
SCRIPT
