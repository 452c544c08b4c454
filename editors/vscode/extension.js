// Starts `tkwc lsp`, and again whenever its settings change.
const { workspace } = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

let client;

function start(watcher) {
  const settings = workspace.getConfiguration("tkw");
  const server = { command: settings.get("path"), args: ["lsp", ...settings.get("arguments")] };
  const documentSelector = ["file", "untitled"].map((scheme) => ({ scheme, language: "tkw" }));
  client = new LanguageClient("tkw", "TKW", server, { documentSelector, synchronize: { fileEvents: watcher } });
  return client.start();
}

async function stop() {
  if (client?.isRunning()) await client.stop();
}

exports.activate = (context) => {
  const watcher = workspace.createFileSystemWatcher("**/*.tkw");
  const listener = workspace.onDidChangeConfiguration(async (change) => {
    if (!change.affectsConfiguration("tkw")) return;
    await stop();
    await start(watcher);
  });
  context.subscriptions.push(watcher, listener);
  return start(watcher);
};

exports.deactivate = stop;
