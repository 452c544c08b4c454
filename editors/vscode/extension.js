// Starts `tkwc lsp`, and again whenever its settings change.
const { window, workspace } = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

let client;
// A client cannot be stopped while it starts, so each change waits for the one before.
let settled = Promise.resolve();

async function start(watcher) {
  const settings = workspace.getConfiguration("tkw");
  const server = { command: settings.get("path"), args: ["lsp", ...settings.get("arguments")] };
  const documentSelector = ["file", "untitled"].map((scheme) => ({ scheme, language: "tkw" }));
  client = new LanguageClient("tkw", "TKW", server, { documentSelector, synchronize: { fileEvents: watcher } });
  try {
    await client.start();
  } catch {
    window.showErrorMessage("TKW could not run `tkwc lsp`. Set `tkw.path` to tkwc, and check `tkw.arguments`.");
  }
}

async function stop() {
  // One that does not answer is killed all the same.
  if (client?.isRunning()) await client.stop().catch(() => {});
}

exports.activate = (context) => {
  const watcher = workspace.createFileSystemWatcher("**/*.tkw");
  const restart = () => (settled = settled.then(stop).then(() => start(watcher)));
  const listener = workspace.onDidChangeConfiguration((change) => change.affectsConfiguration("tkw") && restart());
  context.subscriptions.push(watcher, listener);
  return restart();
};

exports.deactivate = () => settled.then(stop);
